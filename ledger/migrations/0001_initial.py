import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='LoginLink',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('digest', models.CharField(max_length=64, unique=True)),
                ('expires_at', models.DateTimeField()),
                ('user', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='+', to=settings.AUTH_USER_MODEL)),
            ],
        ),
        migrations.CreateModel(
            name='Session',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('key', models.TextField(null=True)),
                ('log_id', models.TextField(help_text='The id in the header. Logs from different places may share one.')),
                ('source', models.CharField(choices=[('dsh', 'DeepSeek Harness'), ('claude-code', 'Claude Code'), ('pi', 'pi'), ('api', 'API')], max_length=16)),
                ('header_line', models.BinaryField()),
                ('cwd', models.TextField(blank=True)),
                ('home', models.TextField(blank=True, help_text="The harness home that holds its log, or its ancestor's.")),
                ('owned', models.BooleanField(default=False, help_text='Written through the API, not mirrored from a log.')),
                ('subagent', models.BooleanField(default=False)),
                ('sample', models.BooleanField(default=False)),
                ('problem', models.TextField(blank=True)),
                ('parent_log_id', models.TextField(blank=True)),
                ('boundary', models.JSONField(help_text='Turn, step and seq at which a fork left its parent.', null=True)),
                ('inherits', models.JSONField(default=list, help_text='A Span for each ancestor, oldest first.')),
                ('packed_state', models.BinaryField(default=b'')),
                ('title', models.TextField(blank=True)),
                ('event_count', models.IntegerField(default=0)),
                ('turn_count', models.IntegerField(default=0)),
                ('step_count', models.IntegerField(default=0)),
                ('open_turn', models.BooleanField(default=False)),
                ('settled', models.IntegerField(help_text='Events from this seq on may be replaced as the log grows.', null=True)),
                ('live_seq', models.IntegerField(help_text='The end of the newest live step.', null=True)),
                ('loose_bytes', models.IntegerField(default=0, help_text='Text in the small segments that wait to be merged.')),
                ('created_at', models.DateTimeField()),
                ('updated_at', models.DateTimeField(help_text='The time of the last event.')),
                ('owner', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to=settings.AUTH_USER_MODEL)),
                ('parent', models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='children', to='ledger.session')),
            ],
        ),
        migrations.CreateModel(
            name='Segment',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('seq', models.IntegerField()),
                ('count', models.IntegerField()),
                ('state', models.BinaryField(help_text='The State before its first line; null if it is a loose tail.', null=True)),
                ('nodes', models.BinaryField(help_text='What its lines do to the surface.')),
                ('frame', models.BinaryField()),
                ('session', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to='ledger.session')),
            ],
        ),
        migrations.CreateModel(
            name='Receipt',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('key', models.CharField(max_length=64)),
                ('request', models.CharField(max_length=64)),
                ('reply', models.BinaryField()),
                ('session', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to='ledger.session')),
            ],
        ),
        migrations.CreateModel(
            name='LogFile',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('place', models.TextField(help_text="A harness session's folder, which outlasts a change of format; else the path.")),
                ('path', models.TextField()),
                ('stamp', models.CharField(help_text='Size and times of the file when it was read.', max_length=80)),
                ('events', models.IntegerField(default=0)),
                ('resume_offset', models.BigIntegerField(default=0)),
                ('resume_events', models.IntegerField(default=0)),
                ('resume_checksum', models.BigIntegerField(default=0, help_text='CRC-32 of the bytes before the offset.')),
                ('problem_code', models.CharField(blank=True, max_length=40)),
                ('problem', models.TextField(blank=True)),
                ('owner', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to=settings.AUTH_USER_MODEL)),
                ('session', models.ForeignKey(null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='files', to='ledger.session')),
            ],
        ),
        migrations.CreateModel(
            name='ImageUse',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('seq', models.IntegerField()),
                ('attachment_id', models.TextField()),
                ('session', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to='ledger.session')),
            ],
        ),
        migrations.CreateModel(
            name='Step',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('index', models.IntegerField(help_text='From 0, through the whole session.')),
                ('turn', models.IntegerField()),
                ('number', models.IntegerField()),
                ('start_seq', models.IntegerField()),
                ('end_seq', models.IntegerField(null=True)),
                ('start_time', models.BigIntegerField()),
                ('end_time', models.BigIntegerField(null=True)),
                ('tokens', models.BigIntegerField(help_text='Size of the context that it was sent: as reported, or estimated.')),
                ('live', models.BooleanField(help_text='Stored as it happened, so a model may recap it unasked.')),
                ('failed', models.BooleanField()),
                ('changes_files', models.BooleanField(help_text='A call changed a file, or a subagent may have.')),
                ('packed_facts', models.BinaryField()),
                ('session', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to='ledger.session')),
            ],
        ),
        migrations.CreateModel(
            name='Token',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('name', models.CharField(max_length=200)),
                ('scope', models.CharField(choices=[('read', 'Read'), ('agent', 'Agent'), ('plugin', 'Plugin'), ('full', 'Full')], max_length=8)),
                ('digest', models.CharField(max_length=64, unique=True)),
                ('created_at', models.DateTimeField(auto_now_add=True)),
                ('owner', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='tokens', to=settings.AUTH_USER_MODEL)),
            ],
        ),
        migrations.CreateModel(
            name='Tombstone',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('log_id', models.TextField()),
                ('created_at', models.DateTimeField(help_text="The session's, which tells it from others with its id.")),
                ('owner', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to=settings.AUTH_USER_MODEL)),
            ],
        ),
        migrations.CreateModel(
            name='Turn',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('number', models.IntegerField()),
                ('start_seq', models.IntegerField()),
                ('end_seq', models.IntegerField(null=True)),
                ('last_seq', models.IntegerField(help_text='Its boundary: the last event before the next prompt.')),
                ('start_time', models.BigIntegerField()),
                ('end_time', models.BigIntegerField(null=True)),
                ('first_step', models.IntegerField(help_text='The index of its first step.')),
                ('step_count', models.IntegerField()),
                ('tokens', models.BigIntegerField(help_text='Estimated size of the context at its boundary.')),
                ('outcome', models.CharField(blank=True, help_text='The reason in turn/end; blank while open.', max_length=32)),
                ('error', models.TextField(blank=True)),
                ('prompt', models.TextField(blank=True, help_text="An excerpt of the person's first message.")),
                ('summaries', models.JSONField(help_text='For each summary in or after it: its seq, then the seqs that it covers.')),
                ('session', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to='ledger.session')),
            ],
        ),
        migrations.CreateModel(
            name='Attachment',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('attachment_id', models.CharField(max_length=71)),
                ('data', models.BinaryField()),
                ('owner', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to=settings.AUTH_USER_MODEL)),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('owner', 'attachment_id'), name='one_attachment_per_digest')],
            },
        ),
        migrations.AddIndex(
            model_name='session',
            index=models.Index(fields=['owner', '-updated_at', '-id'], name='newest_sessions'),
        ),
        migrations.AddIndex(
            model_name='session',
            index=models.Index(fields=['owner', 'log_id'], name='sessions_by_log_id'),
        ),
        migrations.AddIndex(
            model_name='session',
            index=models.Index(fields=['owner', 'parent_log_id'], name='sessions_by_parent_log_id'),
        ),
        migrations.AddConstraint(
            model_name='session',
            constraint=models.UniqueConstraint(fields=('owner', 'key'), name='one_session_per_owner_and_id'),
        ),
        migrations.AddConstraint(
            model_name='segment',
            constraint=models.UniqueConstraint(fields=('session', 'seq'), name='one_segment_per_seq'),
        ),
        migrations.AddConstraint(
            model_name='receipt',
            constraint=models.UniqueConstraint(fields=('session', 'key'), name='one_receipt_per_key'),
        ),
        migrations.AddConstraint(
            model_name='logfile',
            constraint=models.UniqueConstraint(fields=('owner', 'place'), name='one_log_file_per_place'),
        ),
        migrations.AddIndex(
            model_name='imageuse',
            index=models.Index(fields=['session', 'seq'], name='images_by_seq'),
        ),
        migrations.AddIndex(
            model_name='step',
            index=models.Index(fields=['session', 'start_seq'], name='steps_by_seq'),
        ),
        migrations.AddConstraint(
            model_name='step',
            constraint=models.UniqueConstraint(fields=('session', 'index'), name='one_step_per_index'),
        ),
        migrations.AddConstraint(
            model_name='token',
            constraint=models.UniqueConstraint(fields=('owner', 'name'), name='one_token_per_name'),
        ),
        migrations.AddConstraint(
            model_name='tombstone',
            constraint=models.UniqueConstraint(fields=('owner', 'log_id', 'created_at'), name='one_tombstone_per_log'),
        ),
        migrations.AddConstraint(
            model_name='turn',
            constraint=models.UniqueConstraint(fields=('session', 'number'), name='one_turn_per_number'),
        ),
    ]
