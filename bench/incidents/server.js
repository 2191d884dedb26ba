// A web server with handlers that block its loop. Prints its port. A reply tells when its
// handler began and ended, on the monotonic clock.
"use strict";
const childProcess = require("child_process");
const crypto = require("crypto");
const http = require("http");

function countPrimes(limit) {
  let count = 0;
  for (let number = 2; number < limit; number++) {
    let divisor = 2;
    while (divisor * divisor <= number && number % divisor) divisor++;
    count += divisor * divisor > number;
  }
  return count;
}

const text = `["${"\\u00e9".repeat(8000000)}"]`;

const login = () =>
  crypto.pbkdf2Sync("password", "salt", 100000, 64, "sha512").length;

let jobTimes = "";
function job() {
  const start = process.hrtime.bigint();
  login();
  jobTimes = `${start} ${process.hrtime.bigint()}`;
}

const handlers = {
  "/": () => 0,
  "/primes": () => countPrimes(500000),
  "/login": login,
  "/schedule": () => setTimeout(job, 10) && 0,
  "/job": () => jobTimes,
  "/parse": () => JSON.parse(text).length,
  "/shell": () => childProcess.execFileSync("sleep", ["0.08"]).length,
};

const server = http.createServer((request, response) => {
  if (request.url === "/later") {
    setTimeout(() => response.end("done\n"));
    return;
  }
  const start = process.hrtime.bigint();
  const result = handlers[request.url]();
  response.end(`${result} ${start} ${process.hrtime.bigint()} done\n`);
});
server.keepAliveTimeout = 0;
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
