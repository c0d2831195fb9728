"""dsh-ledger inside DeepSeek Harness: the plugin, its installer, and the endpoints that it calls."""
