"""Index the search entries' terms with what each database has for full text.

SQLite drops a table's triggers when a migration rebuilds it, so one that alters SearchEntry must create them again.
"""

from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

CREATE = {
    "sqlite": [
        # Terms arrive split and folded. No query needs positions or ranks, which would double the index.
        """CREATE VIRTUAL TABLE dsh_site_searchindex USING fts5(
            terms, content=dsh_site_searchentry, content_rowid=id, tokenize=ascii, detail=none, columnsize=0)""",
        """CREATE TRIGGER search_entry_added AFTER INSERT ON dsh_site_searchentry BEGIN
            INSERT INTO dsh_site_searchindex (rowid, terms) VALUES (new.id, new.terms); END""",
        """CREATE TRIGGER search_entry_removed AFTER DELETE ON dsh_site_searchentry BEGIN
            INSERT INTO dsh_site_searchindex (dsh_site_searchindex, rowid, terms)
            VALUES ('delete', old.id, old.terms); END""",
    ],
    "postgresql": [
        # Stored, because for a common word the planner reads the table rather than the index.
        """ALTER TABLE dsh_site_searchentry ADD vector tsvector
            GENERATED ALWAYS AS (array_to_tsvector(array_remove(string_to_array(terms, ' '), ''))) STORED""",
        "CREATE INDEX dsh_site_searchindex ON dsh_site_searchentry USING gin (vector)",
    ],
}
DROP = {
    "sqlite": [
        "DROP TRIGGER search_entry_added",
        "DROP TRIGGER search_entry_removed",
        "DROP TABLE dsh_site_searchindex",
    ],
    "postgresql": ["ALTER TABLE dsh_site_searchentry DROP vector"],
}


def create(apps: object, editor: BaseDatabaseSchemaEditor) -> None:
    for statement in CREATE[editor.connection.vendor]:
        editor.execute(statement)


def drop(apps: object, editor: BaseDatabaseSchemaEditor) -> None:
    for statement in DROP[editor.connection.vendor]:
        editor.execute(statement)


class Migration(migrations.Migration):
    dependencies = [("dsh_site", "0001_initial")]
    operations = [migrations.RunPython(create, drop)]
