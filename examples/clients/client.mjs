// @ts-check
// Charges an estimate before the work, and the true cost after it. Run it as `node client.mjs http://127.0.0.1:8080`.

const headers = { "content-type": "application/json", "x-rate-limit-secret": process.env.RATE_LIMIT_SECRET ?? "" };

/**
 * @param {string} route
 * @param {object} body
 * @returns {Promise<any>}
 */
async function call(route, body) {
  const reply = await fetch(`${process.argv[2]}/v1/${route}`, { method: "POST", headers, body: JSON.stringify(body) });
  /** @type {any} */
  const answer = await reply.json();
  if (!reply.ok) throw new Error(`${reply.status}: ${answer.detail}`);
  return answer;
}

const lease = await call("acquire", { entity: "acme", resource: "chat", costs: { tokens: 500 }, lease_seconds: 120 });
const tokensUsed = 120; // Call the model here.
await call("settle", { token: lease.token, costs: { tokens: tokensUsed } });
console.log(`settled at ${tokensUsed} tokens`);
