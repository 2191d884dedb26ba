// A web server that allocates, and uses libuv's pool. Prints its port. A reply tells when its
// handler began and ended, on the monotonic clock.
"use strict";
const crypto = require("crypto");
const fs = require("fs/promises");
const http = require("http");
const { PerformanceObserver, performance } = require("perf_hooks");
const { promisify } = require("util");
const zlib = require("zlib");

const collections = [];
const originNs = Number(process.hrtime.bigint()) - performance.now() * 1e6;
new PerformanceObserver((list) => {
  for (const { startTime, duration } of list.getEntries())
    for (const ms of [startTime, startTime + duration])
      collections.push(Math.round(originNs + ms * 1e6));
}).observe({ entryTypes: ["gc"] });

const cache = [];
let cached = 0;
const rows = JSON.stringify(
  [...Array(300).keys()].map((id) => ({ id, tags: [id] })),
);
function fillCache() {
  cache[cached++ % 2000] = JSON.parse(rows);
}

const text = crypto.randomBytes(1000000).toString("hex");
const login = () =>
  promisify(crypto.pbkdf2)("password", "salt", 100000, 64, "sha512");

async function hashForEver() {
  for (;;) await login();
}

const handlers = {
  "/cache": fillCache,
  "/file": () => fs.readFile(__filename),
  "/login": login,
  "/gzip": () => promisify(zlib.gzip)(text),
  "/wait": () => promisify(setTimeout)(90),
  "/background": () => void hashForEver(),
};

const server = http.createServer(async (request, response) => {
  if (request.url === "/collections") {
    response.end(`times: ${collections.join(" ")} done\n`);
    return;
  }
  const start = process.hrtime.bigint();
  await handlers[request.url]();
  response.end(`times: ${start} ${process.hrtime.bigint()} done\n`);
});
server.keepAliveTimeout = 0;
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
