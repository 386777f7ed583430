// BullMQ: the counterpart of driver.py, record.py and an adapter. With an argument, it is the worker.
const { spawn } = require("node:child_process");
const fs = require("node:fs");
const readline = require("node:readline");
const { Queue, Worker } = require("bullmq");

const store = process.env.BENCH_STORE;
const options = JSON.parse(process.env.BENCH_OPTIONS);
const [host, port] = store.split(":");
const connection = { ...(port ? { host, port: Number(port) } : { path: store }), ...options.redis };

function work() {
  const file = fs.createWriteStream(`ran.${process.pid}`);
  const notes = [];
  setInterval(() => {
    if (notes.length) file.write(Buffer.from(Float64Array.from(notes.splice(0)).buffer));
  }, 200);
  const note = async (job) => {
    notes.push(job.data, (performance.timeOrigin + performance.now()) / 1000);
  };
  new Worker("notes", note, { connection, ...options.worker });
}

function jobOptions(due) {
  if (due === null) return { ...options.job };
  const timestamp = Date.now();
  return { ...options.job, timestamp, delay: Math.max(Math.round(due * 1000) - timestamp, 0) };
}

async function addMany(queue, first, dues) {
  const size = options.chunk ?? 1000;
  let next = 0;
  const send = async () => {
    while (next < dues.length) {
      const start = next;
      next += size;
      const job = (due, n) => ({ name: "note", data: first + start + n, opts: jobOptions(due) });
      await queue.addBulk(dues.slice(start, start + size).map(job));
    }
  };
  // With calls in flight together, Node builds one while Redis stores another.
  await Promise.all(Array.from({ length: options.calls ?? 1 }, send));
}

async function drive() {
  const queue = new Queue("notes", { connection, ...options.queue });
  await queue.waitUntilReady();
  console.log("{}");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const { do: what, first, dues } = JSON.parse(line);
    const began = performance.now();
    if (what === "start") {
      spawn(process.execPath, [__filename, "work"], { stdio: ["ignore", 2, 2] });
    } else if (what === "add_many") {
      await addMany(queue, first, dues);
    } else {
      for (const [n, due] of dues.entries()) await queue.add("note", first + n, jobOptions(due));
    }
    console.log(JSON.stringify({ seconds: (performance.now() - began) / 1000, dues: null }));
  }
}

if (process.argv[2]) work();
else drive();
