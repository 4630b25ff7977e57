// @ts-check
// Keep your own calls within Sluice's limits: ask for a permit, call, hand it back.

/** @typedef {Record<string, any>} Json */
/** @typedef {(operation: {permit: Json} | {hand_back: Json}) => Promise<Json>} Invoke */

/**
 * Reaches `sluice serve`.
 * @param {string} url
 * @param {string} [token]
 * @returns {Invoke}
 */
export function overHttp(url, token) {
  return async (operation) => {
    const { id, ...body } = "permit" in operation ? operation.permit : operation.hand_back;
    const answer = await fetch(`${url.replace(/\/$/, "")}/v1/permits${id ? `/${id}` : ""}`, {
      method: id ? "DELETE" : "POST",
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(30_000),
    });
    if (!answer.ok && answer.status !== 429) throw new Error(`Sluice: ${await answer.text()}`);
    return /** @type {Json} */ (await answer.json());
  };
}

/**
 * Reaches a stack's producer. Pass `(input) => lambda.invoke(input)`, with the
 * class Lambda of the AWS SDK.
 * @param {(input: {FunctionName: string, Payload: string}) => Promise<{Payload?: Uint8Array, FunctionError?: string}>} invokeFunction
 * @param {string} functionName
 * @returns {Invoke}
 */
export function overLambda(invokeFunction, functionName) {
  return async (operation) => {
    const out = await invokeFunction({ FunctionName: functionName, Payload: JSON.stringify(operation) });
    const answer = JSON.parse(new TextDecoder().decode(out.Payload));
    if (out.FunctionError) throw new Error(`Sluice: ${answer.errorMessage}`);
    return answer;
  };
}

/**
 * Makes the call under a permit, and again whenever the provider throttles it.
 * Throws if no permit can be had within `patience` seconds.
 * @template {{status: number, headers: Headers}} R
 * @param {Invoke} invoke
 * @param {Json} ask
 * @param {() => Promise<R>} call makes one request, and returns the reply whatever its status
 * @returns {Promise<R>}
 */
export async function withPermit(invoke, ask, call, patience = 60) {
  const deadline = performance.now() / 1000 + patience;
  const left = () => Math.max(0, deadline - performance.now() / 1000);
  for (;;) {
    const permit = await invoke({ permit: { ...ask, wait_s: Math.min(5, left()) } });
    if (permit.status === 429) {
      if (permit.wait_s > left()) throw new Error(permit.detail);
      await new Promise((wake) => setTimeout(wake, permit.wait_s * 1000));
      continue;
    }
    let reply;
    try {
      reply = await call();
    } catch (error) {
      await handBack(invoke, { id: permit.id, no_reply: true });
      throw error;
    }
    const report = { id: permit.id, status: reply.status, headers: Object.fromEntries(reply.headers) };
    if ((await handBack(invoke, report)) !== "throttled") return reply;
  }
}

/**
 * @param {Invoke} invoke
 * @param {Json} report
 * @returns {Promise<string | undefined>}
 */
async function handBack(invoke, report) {
  try {
    return (await invoke({ hand_back: report })).outcome;
  } catch (error) {
    // The call is made, and the permit expires by itself.
    console.error(`could not hand back a permit: ${error}`);
  }
}
