// Tells the service when a turn starts and ends, and holds the turn briefly while the workspace is snapshotted.

/** The most that one turn waits, at both ends together. */
const BUDGET_MS = 1800

export function reportTurns(ctx, service) {
  const turns = new WeakMap() // session -> { budget, ended }

  async function report(session, turn, edge) {
    try {
      await service.post('turn', { caller: await service.describe(session), turn, edge })
    } catch {
      // A turn goes on without the service; it only has no snapshot.
    }
  }

  async function hold(session, turn, edge) {
    const state = turns.get(session)
    const started = performance.now()
    let timer
    const spent = new Promise((resolve) => (timer = setTimeout(resolve, Math.max(0, state.budget))))
    await Promise.race([report(session, turn, edge), spent])
    clearTimeout(timer)
    state.budget -= performance.now() - started
  }

  ctx.on('agent/pre-step', async ({ agent: { session }, turn, step }, next) => {
    if (session.header.origin === 'subagent') return next()
    if (step === 1) {
      turns.set(session, { budget: BUDGET_MS })
      await hold(session, turn, 'start')
    }
    // A message that arrives as the turn is stopping gives it another step, and so another end.
    if (turns.has(session)) turns.get(session).ended = false
    return next()
  })

  ctx.on('agent/turn-stopping', async ({ agent: { session }, turn }) => {
    if (!turns.has(session)) return
    turns.get(session).ended = true
    await hold(session, turn, 'end')
  })

  // A failed or cancelled turn skips `agent/turn-stopping`.
  ctx.on('session/event', (session, { type, data }) => {
    if (type === 'turn/end' && turns.get(session)?.ended === false) queueMicrotask(() => report(session, data.turn, 'end'))
  })
}
