// Requests to the dsh-ledger service.
import { readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'

const readJson = (path) => JSON.parse(readFileSync(path, 'utf8'))

export class Service {
  /** The web page's language, once one has been opened. */
  language = 'en'
  #closing = new AbortController()

  constructor(ctx, { connection, timeoutMs = 30000 }) {
    Object.assign(this, { ctx, connectionFile: connection, timeoutMs })
    // A request to a stalled service would keep a finished harness from exiting.
    ctx.effect(() => () => this.#closing.abort())
  }

  /** Flush a session's log and say where it stands, so that the service reads it up to this moment. */
  async describe(session) {
    const events = session.seq
    await this.ctx.sessions.flush(session)
    return { id: session.id, events, pushed: Boolean(this.connection().server) }
  }

  /** Read for every request, so that a new token or port needs no restart. */
  connection() {
    try {
      return readJson(this.connectionFile)
    } catch {
      throw new Error(`Cannot read ${this.connectionFile}. Run \`dsh-ledger plugin install\`.`)
    }
  }

  post(route, body, options) {
    return this.request(`/api/v1/plugin/${route}`, body, options)
  }

  /** Resolves to the reply's JSON object, or throws an error that a person or a model can act on. */
  async request(path, body, { signal, timeoutMs = this.timeoutMs } = {}) {
    const { server, token } = this.connection()
    const url = server ?? this.#localUrl()
    const deadline = AbortSignal.timeout(timeoutMs)
    let response, text
    try {
      response = await fetch(url + path, {
        method: 'POST',
        headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json', 'accept-language': this.language },
        body: JSON.stringify(body),
        redirect: 'manual',
        signal: AbortSignal.any([signal, deadline, this.#closing.signal].filter(Boolean)),
      })
      text = await response.text()
    } catch {
      signal?.throwIfAborted()
      if (deadline.aborted) throw new Error(`dsh-ledger at ${url} did not answer within ${timeoutMs / 1000} s.`)
      throw new Error(`dsh-ledger is not reachable at ${url}.${server ? '' : ' Start it with `dsh-ledger serve`.'}`)
    }
    if (response.status === 401) throw new Error("dsh-ledger refused the plugin's token. Run `dsh-ledger plugin install`.")
    const reply = parseObject(text)
    if (typeof reply?.error?.message === 'string') throw new Error(reply.error.message)
    if (response.status >= 500) throw new Error(`dsh-ledger at ${url} failed with HTTP ${response.status}. See its log.`)
    if (!response.ok || !reply) throw new Error(`The answer from ${url} (HTTP ${response.status}) is not one of dsh-ledger's.`)
    return reply
  }

  #localUrl() {
    try {
      return readJson(join(dirname(this.connectionFile), 'server.json')).url.replace(/\/$/, '')
    } catch {
      throw new Error('dsh-ledger is not running. Start it with `dsh-ledger serve`.')
    }
  }
}

function parseObject(text) {
  try {
    const value = JSON.parse(text)
    return typeof value === 'object' ? value : null
  } catch {
    return null
  }
}
