// The blog's four primitives from Node.js, through SQL alone. ../README.md says how to run it.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

const db = new pg.Client({ connectionString: process.env.PGCONSOLE_DSN });
const rows = async (sql, ...values) => (await db.query(sql, values)).rows;

async function submit(author, title, body) {
  const [limit] = await rows(
    "SELECT allowed, retry_after FROM pgconsole.limit_hit($1, 3, interval '1 hour', policy => 'posting')",
    author,
  );
  if (!limit.allowed) throw new Error(`three posts an hour; try again in ${Math.ceil(limit.retry_after)} s`);

  // The Python worker runs this job. Inside a transaction, it would exist only after the commit.
  const [job] = await rows("SELECT pgconsole.enqueue('publish', $1, queue => 'posts') AS id", {
    id: randomUUID(),
    title,
    body,
  });
  return job.id;
}

async function outcome(jobId) {
  for (let look = 0; look < 300; look++) {
    const [job] = await rows("SELECT state FROM pgconsole.finished_jobs WHERE id = $1", jobId);
    if (job) return job.state;
    await sleep(100);
  }
  throw new Error(`job ${jobId} has not finished; is the worker running?`);
}

async function search(text) {
  const key = `search:node:${text}`;
  const [cached] = await rows("SELECT pgconsole.cache_get($1) AS hits", key);
  if (cached.hits) return { from: "cache", hits: cached.hits };

  const hits = await rows("SELECT fields ->> 'title' AS title, snippet FROM pgconsole.search('posts', $1)", text);
  await rows("SELECT pgconsole.cache_set($1, $2, interval '1 minute')", key, JSON.stringify(hits));
  return { from: "index", hits };
}

await db.connect();
try {
  await rows("SELECT pgconsole.search_create('posts')");
  const job = await submit("grace", "Hello from Node.js", "Any language with a PostgreSQL driver will do.");
  console.log(`job ${job} ${await outcome(job)}`);
  console.log(JSON.stringify(await search("postgresql drivers")));
  console.log(JSON.stringify(await search("postgresql drivers")));
} finally {
  await db.end();
}
