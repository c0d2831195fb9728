// One tool call or command, carried out as an exchange with the service.
//
// Each reply is either the final `{text}` or one effect that only the harness can have, such as asking the person.
// The effect's outcome goes back with the reply's opaque `state`. The model supplies `args` and nothing else.
import { setTimeout as sleep } from 'node:timers/promises'
import { compact } from './compaction.js'

export class Dialogue {
  #request
  #signal
  #call

  constructor(parts) {
    Object.assign(this, parts)
  }

  async runTool(name, args, call) {
    this.#request = { tool: name, args }
    this.#signal = call.signal
    this.#call = call
    const reply = await this.#exchange({}, (reply) => reply.effect === 'end_turn')
    if (reply.effect) {
      call.concludeTurn()
      this.#continueAfterTurn(reply)
    }
    return reply.text
  }

  async runCommand(input, signal) {
    this.#request = { input }
    this.#signal = signal
    return (await this.#exchange({})).text
  }

  async #exchange(progress, pauseAt = () => false) {
    for (;;) {
      const { session } = this.agent
      const caller = { ...(await this.service.describe(session)), asks: this.#wayToAsk() }
      const body = { ...this.#request, ...progress, caller }
      const reply = await this.service.post('dialogue', body, { signal: this.#signal })
      const effect = Object.hasOwn(this.#effects, reply.effect) && this.#effects[reply.effect]
      if (!effect || pauseAt(reply)) {
        if (typeof reply.text !== 'string') throw new Error("The service's answer is not one of dsh-ledger's.")
        return reply
      }
      progress = { state: reply.state, outcome: await effect(reply) }
    }
  }

  /** The call has to return for its turn to end, so the rest happens behind it and the page reports any failure. */
  #continueAfterTurn({ state }) {
    const { session } = this.agent
    const stopListening = this.ctx.on('session/event', (source, { type }) => {
      if (source !== session || type !== 'turn/end') return
      stopListening()
      this.#signal = undefined
      sleep(0) // a listener must not touch the log
        .then(() => this.#exchange({ state }))
        .catch((error) => this.browser.tell(session.id, { notice: error.message }))
    })
  }

  /** In full-access mode the harness's approval says no without asking, but its question dialog still works. */
  #wayToAsk() {
    const asksApproval = this.#call && this.ctx.get('approval')?.effectivePolicy(this.agent.session) === 'ask'
    return asksApproval ? 'approval' : 'question'
  }

  #within(ms) {
    return AbortSignal.any([this.#signal, AbortSignal.timeout(ms)])
  }

  #effects = {
    wait: ({ ms }) => sleep(ms, null, { signal: this.#signal }),

    approve: ({ reason, timeout_ms }) =>
      this.ctx.get('approval').request({
        agent: this.agent,
        toolName: this.#request.tool,
        callId: this.#call.callId,
        reason,
        signal: this.#within(timeout_ms),
      }),

    // Resolves to the chosen option's value or the typed text; to null if the person skips it or lets it time out.
    ask: async ({ question, options, timeout_ms }) => {
      const shown = options.map(({ label, description }) => (description ? { label, description } : { label }))
      const questions = [{ id: 'rewind', ...question, options: shown }]
      try {
        const request = { agent: this.agent, questions, signal: this.#within(timeout_ms) }
        const [{ selected, custom }] = (await this.ctx.get('userQuestions').ask(request)).answers
        return options.find(({ label }) => label === selected[0])?.value ?? custom ?? null
      } catch ({ code }) {
        return code === 'NO_PROVIDER' && this.#call ? 'unavailable' : null
      }
    },

    end_turn: async () => {
      this.agent.cancel({ kind: 'user' }, { keepInbox: true })
      await this.agent.whenIdle()
    },

    // Resolves to the reason if the compaction was refused.
    compact: async (plan) => {
      try {
        compact(this.ctx, this.agent.session, plan)
      } catch (error) {
        return error.message
      }
    },

    open: async ({ fork, notice }) => {
      await this.browser.file([fork])
      if (notice) this.browser.tell(fork.id, { notice })
      this.browser.tell(this.agent.session.id, { open: fork.id })
    },
  }
}
