import django.db.models.deletion
import django.utils.timezone
import uuid
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('ledger', '0001_initial'),
    ]

    operations = [
        migrations.CreateModel(
            name='CheckpointCursor',
            fields=[
                ('session', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='+', serialize=False, to='ledger.session')),
                ('turn', models.IntegerField()),
            ],
        ),
        migrations.CreateModel(
            name='Checkpoint',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('seq', models.IntegerField()),
                ('turn', models.IntegerField()),
                ('step', models.IntegerField(null=True)),
                ('label', models.CharField(max_length=200)),
                ('note', models.TextField(blank=True)),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('session', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='+', to='ledger.session')),
            ],
            options={
                'abstract': False,
            },
        ),
        migrations.CreateModel(
            name='KeptSummary',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('seq', models.IntegerField()),
                ('turn', models.IntegerField()),
                ('step', models.IntegerField(null=True)),
                ('compact', models.CharField(choices=[('after', 'after'), ('before', 'before')], max_length=6)),
                ('packed_scaffold', models.BinaryField()),
                ('session', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='+', to='ledger.session')),
            ],
            options={
                'verbose_name_plural': 'kept summaries',
            },
        ),
        migrations.CreateModel(
            name='Pin',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('text', models.TextField()),
                ('session', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='pins', to='ledger.session')),
            ],
        ),
        migrations.CreateModel(
            name='Rewind',
            fields=[
                ('id', models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ('state', models.CharField(choices=[('running', 'Running'), ('preview', 'Preview'), ('awaiting_approval', 'Awaiting Approval'), ('done', 'Done'), ('rejected', 'Rejected'), ('expired', 'Expired'), ('failed', 'Failed')], default='running', max_length=20)),
                ('created_at', models.DateTimeField(auto_now_add=True)),
                ('expires_at', models.DateTimeField(help_text='When it is too late to approve it or start its restore.', null=True)),
                ('by_agent', models.BooleanField(default=False)),
                ('dry_run', models.BooleanField(default=False)),
                ('needs_approval', models.BooleanField(default=False)),
                ('compact', models.CharField(blank=True, choices=[('after', 'After'), ('before', 'Before')], max_length=6)),
                ('in_place', models.BooleanField(default=False)),
                ('restore_files', models.BooleanField(default=False)),
                ('turn', models.IntegerField()),
                ('step', models.IntegerField(null=True)),
                ('seq', models.IntegerField()),
                ('seen_events', models.IntegerField(help_text='How long the session was when the rewind was planned.')),
                ('seen_steps', models.IntegerField()),
                ('replaced', models.JSONField(default=list, help_text='The run of the surface that the summary takes the place of.')),
                ('replaced_tokens', models.BigIntegerField(default=0)),
                ('kept_tokens', models.BigIntegerField()),
                ('tokens_before', models.BigIntegerField()),
                ('pins', models.JSONField(default=list, help_text='Their texts when the rewind was planned.')),
                ('changed_files', models.JSONField(default=list)),
                ('notes', models.JSONField(default=list)),
                ('applied', models.BooleanField(default=False)),
                ('publish_due', models.BooleanField(default=False)),
                ('published', models.TextField(blank=True)),
                ('child', models.OneToOneField(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='made_by', to='ledger.session')),
                ('session', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='rewinds', to='ledger.session')),
            ],
        ),
        migrations.CreateModel(
            name='Restore',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('workspace', models.TextField()),
                ('state', models.CharField(choices=[('planned', 'Planned'), ('restoring', 'Restoring'), ('restored', 'Restored'), ('undoing', 'Undoing'), ('undone', 'Undone')], default='planned', max_length=16)),
                ('packed_plan', models.BinaryField()),
                ('saved', models.BooleanField(default=False, help_text='The store holds both sides of every edit.')),
                ('updated_at', models.DateTimeField(auto_now=True)),
                ('rewind', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, related_name='restore', to='rewind.rewind')),
            ],
        ),
        migrations.CreateModel(
            name='Summary',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('due_at', models.DateTimeField(blank=True, db_index=True, null=True)),
                ('due_by', models.DateTimeField(blank=True, null=True)),
                ('not_before', models.DateTimeField(default=django.utils.timezone.now)),
                ('lease_until', models.DateTimeField(blank=True, db_index=True, null=True)),
                ('fence', models.PositiveBigIntegerField(default=0)),
                ('failures', models.PositiveIntegerField(default=0)),
                ('last_error', models.TextField(blank=True)),
                ('compact', models.CharField(choices=[('after', 'after'), ('before', 'before')], max_length=6)),
                ('packed_scaffold', models.BinaryField()),
                ('first_seq', models.IntegerField()),
                ('last_seq', models.IntegerField()),
                ('pins', models.JSONField(default=list)),
                ('focus', models.TextField(blank=True)),
                ('text', models.TextField()),
                ('narrative', models.CharField(choices=[('model', 'Model'), ('recap', 'Recap'), ('edited', 'Edited')], default='recap', max_length=6)),
                ('note', models.TextField(blank=True)),
                ('story', models.TextField(blank=True, help_text='The narrative by itself.')),
                ('additions', models.TextField(blank=True, help_text='The lines that edits brought in.')),
                ('deadline', models.DateTimeField(db_index=True, help_text='When to stop waiting for a model.', null=True)),
                ('session', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='+', to='ledger.session')),
            ],
            options={
                'verbose_name_plural': 'summaries',
            },
        ),
        migrations.AddField(
            model_name='rewind',
            name='summary',
            field=models.OneToOneField(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='rewind', to='rewind.summary'),
        ),
        migrations.CreateModel(
            name='TurnSnapshots',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('seq', models.IntegerField()),
                ('turn', models.IntegerField()),
                ('step', models.IntegerField(null=True)),
                ('workspace', models.TextField(help_text='With symlinks resolved.')),
                ('start_tree', models.CharField(blank=True, max_length=40)),
                ('start_time', models.BigIntegerField(default=0)),
                ('end_tree', models.CharField(blank=True, max_length=40)),
                ('end_time', models.BigIntegerField(default=0)),
                ('ended', models.BooleanField(default=False, help_text='The closing snapshot has been asked for.')),
                ('packed_edits', models.BinaryField(help_text='What the turn changed, if it could. Outlasts the trees.', null=True)),
                ('skipped', models.JSONField(default=list, help_text='Files that were too large or could not be read.')),
                ('problem', models.TextField(blank=True, help_text='Why a tree is missing.')),
                ('session', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='+', to='ledger.session')),
            ],
        ),
        migrations.AddIndex(
            model_name='rewind',
            index=models.Index(fields=['state', 'expires_at'], name='rewinds_by_state'),
        ),
        migrations.AddIndex(
            model_name='rewind',
            index=models.Index(condition=models.Q(('publish_due', True)), fields=['created_at'], name='rewinds_to_publish'),
        ),
        migrations.AddConstraint(
            model_name='turnsnapshots',
            constraint=models.UniqueConstraint(fields=('session', 'turn'), name='one_snapshot_pair_per_turn'),
        ),
    ]
