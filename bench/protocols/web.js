// HTTP servers and callers. They use TLS if TLS_PEM names a file with a key and its certificate.
//
//   node web.js serve http1|http2                         prints its port
//   node web.js call http1|pipelined|http2 PORT CALLS AGE   as web.py's `call` describes
"use strict";

const { once } = require("events");
const fs = require("fs");
const http = require("http");
const http2 = require("http2");
const https = require("https");
const net = require("net");
const tls = require("tls");

const pem = process.env.TLS_PEM && fs.readFileSync(process.env.TLS_PEM);
const SECURE = { key: pem, cert: pem, ca: pem };
const http1 = pem ? https : http;

const CALLERS = 16;
const CANARY = "Canary7secret";
const ROUTES = [
  { method: "GET", path: "/healthz", name: "/healthz" },
  {
    method: "GET",
    path: `/api/v1/users/${CANARY}/orders?key=${CANARY}`,
    name: "/api/v1/users/*/orders",
  },
  { method: "POST", path: "/cart", name: "/cart", body: CANARY },
  { method: "HEAD", path: "/index.html", name: "/index.html" },
  { method: "GET", path: "/index.html", name: "/index.html" },
];

// Replies come out of order, and in pieces.
function answer(request, reply) {
  request.resume().on("end", () => {
    reply.statusCode = request.method === "POST" ? 503 : 200;
    if (request.method === "HEAD") return reply.end();
    reply.write(CANARY.repeat(request.url === "/index.html" ? 3000 : 1));
    setTimeout(() => reply.end(CANARY), Math.random() * 3);
  });
}

function serve(version) {
  const http2Server = pem ? http2.createSecureServer : http2.createServer;
  const create = version === "http2" ? http2Server : http1.createServer;
  const server = create(SECURE, answer);
  server.keepAliveTimeout = 0;
  server.listen(0, "127.0.0.1", () => console.log(server.address().port));
}

// Each of these gives a function that makes a call and resolves to its status.
const connectors = {
  http1(port) {
    const agent = new http1.Agent({
      keepAlive: true,
      maxSockets: CALLERS,
      ca: pem,
    });
    return async ({ method, path, body }, headers) => {
      const request = http1.request({
        host: "127.0.0.1",
        port,
        agent,
        method,
        path,
        headers,
      });
      const [reply] = await once(request.end(body), "response");
      await once(reply.resume(), "end");
      return reply.statusCode;
    };
  },

  http2(port) {
    const scheme = pem ? "https" : "http";
    const session = http2.connect(`${scheme}://127.0.0.1:${port}`, { ca: pem });
    return async ({ method, path, body }, headers) => {
      const stream = session.request({
        ":method": method,
        ":path": path,
        ...headers,
      });
      const ended = once(stream.end(body).resume(), "end");
      const [reply] = await once(stream, "response");
      await ended;
      return reply[":status"];
    };
  },

  // For a server that gives every reply's length.
  pipelined(port) {
    const socket = (pem ? tls : net)
      .connect({ port, host: "127.0.0.1", ca: pem })
      .setNoDelay()
      .setEncoding("latin1");
    const waiting = [];
    let unread = "";
    socket.on("data", (data) => {
      unread += data;
      for (let end; (end = unread.indexOf("\r\n\r\n")) >= 0; ) {
        const length =
          waiting[0].method === "HEAD"
            ? 0
            : /Content-Length: (\d+)/.exec(unread)[1];
        end += 4 + Number(length);
        if (unread.length < end) return;
        waiting.shift().resolve(unread.slice(9, 12));
        unread = unread.slice(end);
      }
    });
    return ({ method, path, body = "" }, headers) => {
      const lines = Object.entries({
        host: "shop",
        "content-length": body.length,
        ...headers,
      });
      const head = lines
        .map(([name, value]) => `${name}: ${value}\r\n`)
        .join("");
      socket.write(`${method} ${path} HTTP/1.1\r\n${head}\r\n${body}`);
      return new Promise((resolve) => waiting.push({ method, resolve }));
    };
  },
};

async function call(version, port, count, age) {
  const connect = () => connectors[version](Number(port));
  let send = age === "later" ? null : connect();
  const together = (work) => Promise.all(Array.from({ length: CALLERS }, work));
  if (age === "old") await together(() => send(ROUTES[0], {}));
  const started = once(process, "SIGUSR2");
  setInterval(() => {}, 1000);
  console.log("ready");
  await started;
  send = send || connect();

  // tshark cannot tell which reply in a pipeline is HEAD's.
  const routes = ROUTES.filter(
    ({ method }) => version !== "pipelined" || method !== "HEAD",
  );
  const log = [];
  let made = 0;
  await together(async () => {
    while (made < Number(count)) {
      const route = routes[++made % routes.length];
      const id = made.toString(16).padStart(16, "0");
      const start = process.hrtime.bigint();
      const status = await send(route, {
        traceparent: `00-${id}${id}-${id}-01`,
        cookie: CANARY,
      });
      const end = process.hrtime.bigint();
      log.push(
        [id, `${route.method} ${route.name}`, status, start, end].join("\t"),
      );
    }
  });
  process.stdout.write(log.join("\n") + "\n", () => process.exit());
}

const [mode, ...rest] = process.argv.slice(2);
(mode === "serve" ? serve : call)(...rest);
