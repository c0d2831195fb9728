import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('ledger', '0001_initial'),
    ]

    operations = [
        migrations.CreateModel(
            name='SearchCursor',
            fields=[
                ('session', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='search_cursor', serialize=False, to='ledger.session')),
                ('events', models.IntegerField(default=-1)),
                ('revision', models.IntegerField(default=0, help_text="Counts its moves, so that an indexer notices another's.")),
                ('has_parent', models.BooleanField(default=False, help_text="Inherited steps were left to the parent's entries.")),
            ],
        ),
        migrations.CreateModel(
            name='SearchEntry',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('step', models.IntegerField(help_text="The step's index, or -1 for the title.")),
                ('terms', models.TextField(help_text='Separated by spaces.')),
                ('sentence', models.TextField(blank=True, help_text="A model's, if one wrote it.")),
                ('session', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to='ledger.session')),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('session', 'step'), name='one_search_entry_per_step')],
            },
        ),
    ]
