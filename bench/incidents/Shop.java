import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.StandardSocketOptions;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.ReentrantLock;
import javax.management.ObjectName;

/**
 * A web server with a pool of four workers. Prints its port. A reply tells when its handler began
 * and ended, on the monotonic clock, and its thread's id.
 *
 * <p>Shop STYLE [PORT]. With "reads", workers read and reply, in the JDK's own server. With "replies", a
 * selector thread reads for them. With "hands_back", that sends their replies too. With a port, each
 * request calls a "Shop database" there.
 */
public class Shop {
    static final InetSocketAddress ADDRESS = new InetSocketAddress("127.0.0.1", 0);
    static final ExecutorService pool = Executors.newFixedThreadPool(4);
    static final Object monitor = new Object();
    static final ReentrantLock lock = new ReentrantLock();
    static final Queue<Runnable> handedBack = new ConcurrentLinkedQueue<>();
    static volatile long slowUntil, total;
    static Object[] heap;
    static final ThreadLocal<Socket> database = new ThreadLocal<>();
    static int databasePort;

    static void slowQuery(int ms) throws Exception {
        if (databasePort == 0) {
            if (ms > 0)
                Thread.sleep(ms);
            return;
        }
        if (database.get() == null)
            database.set(new Socket(ADDRESS.getAddress(), databasePort));
        database.get().getOutputStream().write(ms);
        database.get().getInputStream().read();
    }

    /** Answers each byte after so many milliseconds. */
    static void beDatabase() throws IOException {
        ServerSocket listener = new ServerSocket(0, 64, ADDRESS.getAddress());
        System.out.println(listener.getLocalPort());
        while (true) {
            Socket client = listener.accept();
            pool.submit(() -> {
                for (int ms; (ms = client.getInputStream().read()) >= 0;) {
                    slowQuery(ms);
                    client.getOutputStream().write(ms);
                }
                return null;
            });
        }
    }

    static void countPrimes(int limit) {
        for (int number = 2; number < limit; number++) {
            int divisor = 2;
            while (divisor * divisor <= number && number % divisor != 0)
                divisor++;
            total += divisor * divisor > number ? 1 : 0;
        }
    }

    static void underMonitor(int ms) throws Exception {
        synchronized (monitor) {
            slowQuery(ms);
        }
    }

    static void underLock(int ms) throws Exception {
        lock.lock();
        try {
            slowQuery(ms);
        } finally {
            lock.unlock();
        }
    }

    static void countObjects() throws Exception {
        ManagementFactory.getPlatformMBeanServer().invoke(
            new ObjectName("com.sun.management:type=DiagnosticCommand"), "gcClassHistogram",
            new Object[] {new String[] {"-all"}}, new String[] {String[].class.getName()});
    }

    static void fillHeap() {
        heap = new Object[2_000_000];
        for (int i = 0; i < heap.length; i++)
            heap[i] = new int[2];
    }

    static String handle(String path) {
        long start = System.nanoTime();
        try {
            switch (path) {
            case "/" -> slowQuery(start < slowUntil ? 20 : 0);
            case "/spell" -> slowUntil = start + 200_000_000;
            case "/slow" -> slowQuery(80);
            case "/primes" -> countPrimes(400_000);
            case "/monitor" -> underMonitor(0);
            case "/monitor/hold" -> underMonitor(80);
            case "/lock" -> underLock(0);
            case "/lock/hold" -> underLock(80);
            case "/fill" -> fillHeap();
            case "/collect" -> System.gc();
            case "/histogram" -> countObjects();
            default -> throw new IllegalArgumentException(path);
            }
        } catch (Exception error) {
            throw new IllegalStateException(error);
        }
        return Thread.currentThread().getName() + " " + start + " " + System.nanoTime() + " done\n";
    }

    static void reply(SocketChannel client, String body) {
        String head = "HTTP/1.1 200 OK\r\nContent-Length: " + body.length() + "\r\n\r\n";
        try {
            client.write(ByteBuffer.wrap((head + body).getBytes()));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static void read(SocketChannel client, Selector handsBackTo) throws IOException {
        ByteBuffer request = ByteBuffer.allocate(256);
        if (client.read(request) < 0) {
            client.close();
            return;
        }
        String path = new String(request.array()).split(" ")[1];
        pool.execute(() -> {
            String body = handle(path);
            if (handsBackTo == null) {
                reply(client, body);
            } else {
                handedBack.add(() -> reply(client, body));
                handsBackTo.wakeup();
            }
        });
    }

    static void serveBySelector(boolean handsBack) throws IOException {
        Selector selector = Selector.open();
        ServerSocketChannel listener = ServerSocketChannel.open().bind(ADDRESS);
        listener.configureBlocking(false).register(selector, SelectionKey.OP_ACCEPT);
        System.out.println(listener.socket().getLocalPort());
        while (true) {
            selector.select();
            for (SelectionKey key : selector.selectedKeys()) {
                if (key.channel() instanceof SocketChannel client)
                    read(client, handsBack ? selector : null);
                else
                    listener.accept().setOption(StandardSocketOptions.TCP_NODELAY, true)
                        .configureBlocking(false).register(selector, SelectionKey.OP_READ);
            }
            selector.selectedKeys().clear();
            for (Runnable send; (send = handedBack.poll()) != null;)
                send.run();
        }
    }

    static void serveByJdk() throws IOException {
        System.setProperty("sun.net.httpserver.nodelay", "true");
        HttpServer server = HttpServer.create(ADDRESS, 64);
        server.setExecutor(pool);
        server.createContext("/", exchange -> {
            byte[] body = handle(exchange.getRequestURI().getPath()).getBytes();
            exchange.sendResponseHeaders(200, body.length);
            exchange.getResponseBody().write(body);
            exchange.close();
        });
        server.start();
        System.out.println(server.getAddress().getPort());
    }

    public static void main(String[] arguments) throws IOException {
        databasePort = arguments.length > 1 ? Integer.parseInt(arguments[1]) : 0;
        if (arguments[0].equals("database"))
            beDatabase();
        else if (arguments[0].equals("reads"))
            serveByJdk();
        else
            serveBySelector(arguments[0].equals("hands_back"));
    }
}
