// The host's side of the web page: a same-origin route to the service, and the sidebar's groups.
import { EventEmitter, once } from 'node:events'

const POLL_MS = 2500
/** News that no page collected in this time is stale: it must not move someone who comes back later. */
const NEWS_MS = 60000
const RECAP_METHODS = ['settings', 'settings.update', 'providers']

export class Browser {
  #news = new Map()
  #arrivals = new EventEmitter().setMaxListeners(0)
  #known = new Set()
  #filed = 0

  constructor(ctx, service) {
    Object.assign(this, { ctx, service })
    // The route is behind the page's own login, so the page never holds the service's token.
    ctx.inject(['connection'], (scope) => {
      const fetch = (request) => this.#answer(request).catch((error) => ({ error: error.message })).then(Response.json)
      scope.connection.fetch.register({ path: '/api/dsh-ledger', methods: ['POST'], requestBody: 'buffered', fetch })
    })
  }

  /** Leave `{open}` or `{notice}` for the page that shows this session. */
  tell(sessionId, news) {
    this.#news.set(sessionId, news)
    setTimeout(() => this.#news.get(sessionId) === news && this.#news.delete(sessionId), NEWS_MS).unref()
    this.#arrivals.emit(`news:${sessionId}`)
  }

  /** Put forks in their workspaces' groups. Only the web profile has any. */
  async file(forks) {
    const registry = this.ctx.get('workspaceRegistry')
    for (const { id, cwd } of registry ? forks.filter(({ id }) => !this.#known.has(id)) : []) {
      try {
        const workspace = await registry.resolveByPath(cwd)
        if (workspace && !workspace.sessionIds.includes(id)) {
          await workspace.attachSession(id)
          await this.#learnTitle(id).finally(() => this.#filed++)
        }
      } catch {
        // Its log or its workspace is gone, or is on another machine.
      }
      this.#known.add(id)
    }
  }

  /** The sidebar reads titles from a cache, and would say "Untitled" until the fork is first opened. */
  async #learnTitle(id) {
    const { session, inheritedEventCount, events } = await this.ctx.get('sessionQuery').readSession(id)
    this.ctx.get('sessionProjectionCache').coldSnapshot(session, inheritedEventCount, events)
  }

  async #answer(request) {
    const { method, language, ...body } = await request.json()
    if (/^[a-z-]+$/i.test(language ?? '')) this.service.language = language
    if (method === 'poll') return this.#poll(body, request.signal)
    if (RECAP_METHODS.includes(method)) return (await this.service.request(`/recap/api/${method}`, body)).value
    throw new Error(`Unknown method ${method}.`)
  }

  /** The pause between polls is spent here, so that news reaches the page at once. */
  async #poll({ pause, ...query }, signal) {
    const { session } = query
    if (pause && !this.#news.has(session)) {
      const patience = AbortSignal.any([signal, AbortSignal.timeout(POLL_MS)])
      await once(this.#arrivals, `news:${session}`, { signal: patience }).catch(() => signal.throwIfAborted())
    }
    const news = this.#news.get(session)
    this.#news.delete(session)
    return { filed: this.#filed, ...(news ?? (await this.service.post('poll', query, { signal, timeoutMs: POLL_MS * 2 }))) }
  }
}
