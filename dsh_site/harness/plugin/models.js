// Offers the harness's models to the local service, so that nobody needs a second copy of a key.
//
// Each provider gets a base URL on loopback that speaks the text-only part of OpenAI's chat completions.
import { randomBytes, timingSafeEqual } from 'node:crypto'
import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'

const STATUS_OF_CODE = {
  AUTH: 401,
  INVALID_CREDENTIAL: 401,
  MISSING_CREDENTIAL: 401,
  QUOTA: 402,
  ACCOUNT_QUOTA: 402,
  RATE_LIMIT: 429,
  CONTEXT_WINDOW_EXCEEDED: 400,
  EMPTY_RESPONSE: 400,
  INVALID_REQUEST: 400,
  UNSUPPORTED_REASONING_EFFORT: 400,
}

/** `announce` is called whenever `offer()` has something new to say. */
export function offerModels(ctx, announce) {
  const key = randomBytes(32).toString('hex')
  const server = createServer((request, response) => serve(ctx.get('llm'), key, request, response))
  ctx.effect(() => {
    server.listen(0, '127.0.0.1', announce).unref()
    return () => server.close().closeAllConnections()
  })
  ctx.on('llm/adapters-updated', () => void announce())
  return {
    offer() {
      const providers = ctx.get('llm')?.listProviders().map(({ id, name }) => [id, name ?? id])
      if (!server.listening || !providers?.length) return undefined
      return { port: server.address().port, key, providers: Object.fromEntries(providers) }
    },
  }
}

async function serve(llm, key, request, response) {
  const gone = new AbortController()
  response.on('close', () => gone.abort())
  const send = (status, body, headers) =>
    response.writeHead(status, { 'content-type': 'application/json', ...headers }).end(JSON.stringify(body))
  try {
    if (!sameKey(request.headers.authorization ?? '', `Bearer ${key}`)) throw { status: 401, message: 'The key is wrong.' }
    const [, provider, route] = request.url.match(/^\/([^/]+)\/(chat\/completions|models)$/) ?? []
    if (!route) throw { status: 404, message: 'No such route.' }
    const options = { provider: decodeURIComponent(provider), signal: gone.signal }
    send(200, await (route === 'models' ? listModels(llm, options) : complete(llm, options, request)))
  } catch ({ code, status, message, providerRetryAfterMs }) {
    const retry = providerRetryAfterMs ? { 'retry-after': Math.ceil(providerRetryAfterMs / 1000) } : {}
    send(STATUS_OF_CODE[code] ?? (status >= 400 ? status : 502), { error: { code, message } }, retry)
  }
}

function sameKey(given, key) {
  const [left, right] = [Buffer.from(given), Buffer.from(key)]
  return left.length === right.length && timingSafeEqual(left, right)
}

async function listModels(llm, { provider }) {
  return { data: (await llm.listModels(provider)).map(({ id, name }) => ({ id, name })) }
}

async function complete(llm, options, request) {
  const { model, messages, max_tokens, reasoning_effort } = await json(request)
  const stream = llm.stream({
    ...options,
    model,
    system: messages.find(({ role }) => role === 'system')?.content,
    messages: messages
      .filter(({ role }) => role !== 'system')
      .map(({ role, content }) => ({ role, content: [{ type: 'text', text: content }] })),
    maxTokens: max_tokens,
    reasoningEffort: reasoning_effort === 'none' ? 'off' : reasoning_effort,
    purpose: request.headers['x-dsh-ledger-purpose'] ?? 'recap',
  })
  let [content, usage, finish] = ['', {}, undefined]
  for await (const chunk of stream) {
    if (chunk.type === 'text-delta') content += chunk.text
    if (chunk.type === 'usage') usage = chunk.usage
    if (chunk.type === 'finish') finish = chunk.reason
  }
  if (!finish || finish.failure) throw finish?.failure ?? new Error("The model's reply broke off.")
  const { inputTokens = 0, cacheReadTokens = 0, cacheWriteTokens = 0, outputTokens = 0 } = usage
  return {
    choices: [{ message: { role: 'assistant', content }, finish_reason: finish.kind === 'max-tokens' ? 'length' : 'stop' }],
    usage: {
      prompt_tokens: inputTokens + cacheReadTokens + cacheWriteTokens,
      prompt_tokens_details: { cached_tokens: cacheReadTokens },
      completion_tokens: outputTokens,
    },
  }
}
