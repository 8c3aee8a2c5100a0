// node-redis, on its default settings, against HOST PORT.
const assert = require('node:assert/strict');
const { createClient } = require('redis');

async function main(host, port) {
  const client = await createClient({ url: `redis://${host}:${port}` }).connect();
  assert.equal(await client.ping(), 'PONG');
  await client.flushAll();
  assert.equal(await client.set('a', 'é', { expiration: { type: 'EX', value: 100 } }), 'OK');
  assert.deepEqual(await client.mGet(['a', 'none']), ['é', null]);
  await assert.rejects(client.incr('a'), /not an integer/);

  const counts = Array.from({ length: 10_000 }, (_, index) => index + 1);
  assert.deepEqual(await Promise.all(counts.map(() => client.incr('n'))), counts);

  const subscriber = await client.duplicate().connect();
  let deliver;
  const message = new Promise((resolve) => (deliver = resolve));
  await subscriber.subscribe('news', deliver);
  assert.equal(await client.publish('news', 'hello'), 1);
  assert.equal(await message, 'hello');
  await subscriber.unsubscribe('news');

  await Promise.all([client.close(), subscriber.close()]);
  console.log(`ok: node-redis ${require('redis/package.json').version}`);
}

main(...process.argv.slice(2));
