import django.db.models.deletion
import django.db.models.expressions
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        ('ledger', '0001_initial'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='Preferences',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('enabled', models.BooleanField(default=True)),
                ('interval', models.PositiveSmallIntegerField(default=1)),
                ('provider', models.TextField(blank=True)),
                ('model', models.TextField(blank=True)),
                ('narrative_provider', models.TextField(blank=True)),
                ('narrative_model', models.TextField(blank=True)),
                ('effort', models.CharField(default='off', max_length=8)),
                ('language', models.CharField(default='auto', max_length=8)),
                ('revision', models.PositiveIntegerField(default=0)),
            ],
            options={
                'constraints': [models.CheckConstraint(condition=models.Q(('id', 1)), name='one_row_of_preferences')],
            },
        ),
        migrations.CreateModel(
            name='Provider',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('slug', models.CharField(max_length=200)),
                ('name', models.CharField(max_length=200)),
                ('kind', models.CharField(max_length=24)),
                ('url', models.TextField()),
                ('key', models.TextField(blank=True)),
                ('offered', models.BooleanField(default=False, help_text="By the plugin, which relays to the harness's own models.")),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('slug', 'offered'), name='one_provider_per_slug')],
            },
        ),
        migrations.CreateModel(
            name='RecapJob',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('due_at', models.DateTimeField(blank=True, db_index=True, null=True)),
                ('due_by', models.DateTimeField(blank=True, null=True)),
                ('not_before', models.DateTimeField(default=django.utils.timezone.now)),
                ('lease_until', models.DateTimeField(blank=True, db_index=True, null=True)),
                ('fence', models.PositiveBigIntegerField(default=0)),
                ('failures', models.PositiveIntegerField(default=0)),
                ('last_error', models.TextField(blank=True)),
                ('seen_seq', models.IntegerField(default=-1, help_text="The session's live_seq at the last trigger.")),
                ('seen_turns', models.IntegerField(default=0, help_text='Its ended turns at the last trigger.')),
                ('cursor', models.IntegerField(default=0, help_text='Steps before this are settled.')),
                ('asked_until', models.IntegerField(default=0, help_text='Steps before this were asked for, live or not.')),
                ('hurried_until', models.IntegerField(default=0, help_text='Steps before this wait for no trigger or interval.')),
                ('dropped_turn', models.IntegerField(default=0)),
                ('dropped_step', models.IntegerField(default=0, help_text='Sentences as far as this were dropped to save room.')),
                ('history_seq', models.IntegerField(default=0, help_text='Where the history in the last prompt began.')),
                ('clears', models.IntegerField(default=0, help_text='A reply is dropped if this changed during its call.')),
                ('throttled', models.BooleanField(default=False, help_text='The provider asked for the present wait.')),
                ('stored_chain_bytes', models.BigIntegerField(default=0, help_text='Size of the dsh-recap file that was read in.')),
                ('session', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, related_name='recap_job', to='ledger.session')),
            ],
            options={
                'abstract': False,
            },
        ),
        migrations.CreateModel(
            name='RouteState',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('provider', models.TextField()),
                ('model', models.TextField()),
                ('rejected_efforts', models.JSONField(default=list)),
                ('pause_reason', models.TextField(blank=True)),
                ('retry_at', models.DateTimeField(help_text='When one call may try the paused route again.', null=True)),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('provider', 'model'), name='one_state_per_route')],
            },
        ),
        migrations.CreateModel(
            name='Sentence',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('seq', models.IntegerField()),
                ('turn', models.IntegerField()),
                ('input_tokens', models.BigIntegerField(default=0, help_text='Not read from the cache.')),
                ('cache_read_tokens', models.BigIntegerField(default=0)),
                ('output_tokens', models.BigIntegerField(default=0)),
                ('step', models.IntegerField()),
                ('first_step', models.IntegerField()),
                ('text', models.TextField(blank=True)),
                ('error', models.TextField(blank=True)),
                ('provider', models.TextField(blank=True)),
                ('model', models.TextField(blank=True)),
                ('sent_bytes', models.IntegerField(default=0, help_text="Of the steps' data in the prompt.")),
                ('created_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('session', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='+', to='ledger.session')),
            ],
            options={
                'indexes': [models.Index(fields=['session', 'seq'], name='sentences_by_seq')],
                'constraints': [models.UniqueConstraint(fields=('session', 'turn', 'step'), name='one_sentence_per_step'), models.CheckConstraint(condition=models.Q(('first_step__gt', django.db.models.expressions.CombinedExpression(models.F('step'), '-', models.Value(50))), ('first_step__lte', models.F('step'))), name='sentence_covers_a_bounded_run')],
            },
        ),
        migrations.CreateModel(
            name='Spend',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('input_tokens', models.BigIntegerField(default=0, help_text='Not read from the cache.')),
                ('cache_read_tokens', models.BigIntegerField(default=0)),
                ('output_tokens', models.BigIntegerField(default=0)),
                ('day', models.DateField()),
                ('automatic', models.BooleanField()),
                ('calls', models.IntegerField(default=0)),
                ('owner', models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name='+', to=settings.AUTH_USER_MODEL)),
            ],
            options={
                'constraints': [models.UniqueConstraint(fields=('owner', 'day', 'automatic'), name='one_spend_per_day')],
            },
        ),
    ]
