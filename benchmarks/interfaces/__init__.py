"""Every command, route, tool and page, timed on a small session and on a large one."""
