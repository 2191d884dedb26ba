import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.net.InetSocketAddress;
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
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongSupplier;

/**
 * An I/O thread that gives HTTP requests to an executor, with web.go's faults and log.
 *
 * <p>Pool worker|io FAULTS: the first word says which thread sends the reply.
 */
public class Pool {
    static final int WORKERS = 4, PLANT_EVERY = 20;
    static final long FAULT_NS = 4_000_000;
    static final byte[] REPLY = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\ndone\n".getBytes();

    record Plant(String fault, int port, long startNs, long endNs) {}

    static final Queue<Plant> log = new ConcurrentLinkedQueue<>();
    static final Queue<SocketChannel> handedBack = new ConcurrentLinkedQueue<>();
    static final ExecutorService executor = Executors.newFixedThreadPool(WORKERS);
    static final ThreadMXBean threads = ManagementFactory.getThreadMXBean();
    static Selector selector;
    static boolean workerReplies;
    static String[] faults;
    static int requests;

    static void reply(SocketChannel client) {
        try {
            client.write(ByteBuffer.wrap(REPLY));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static void plant(String fault, SocketChannel client) {
        long start = System.nanoTime();
        LongSupplier clock =
            fault.equals("work") ? threads::getCurrentThreadCpuTime : System::nanoTime;
        for (long end = clock.getAsLong() + FAULT_NS, left; (left = end - clock.getAsLong()) > 0;)
            if (fault.equals("sleep"))
                LockSupport.parkNanos(left);
        log.add(new Plant(fault, client.socket().getPort(), start, System.nanoTime()));
    }

    static void handle(SocketChannel client, int number) {
        if (number % PLANT_EVERY == 0 && !faults[0].isEmpty())
            plant(faults[number / PLANT_EVERY % faults.length], client);
        if (workerReplies) {
            reply(client);
        } else {
            handedBack.add(client);
            selector.wakeup();
        }
    }

    static void onReady(SelectionKey key, ByteBuffer request) throws IOException {
        if (key.channel() instanceof ServerSocketChannel listener) {
            listener.accept().setOption(StandardSocketOptions.TCP_NODELAY, true)
                .configureBlocking(false).register(selector, SelectionKey.OP_READ);
        } else if (key.channel() instanceof SocketChannel client) {
            int number = ++requests;
            if (client.read(request.clear()) < 0)
                client.close();
            else
                executor.execute(() -> handle(client, number));
        }
    }

    static void printLog() {
        for (Plant plant : log)
            System.out.println(plant.fault + " 127.0.0.1:" + plant.port + " " + plant.startNs + " "
                               + plant.endNs);
    }

    public static void main(String[] arguments) throws IOException {
        workerReplies = arguments[0].equals("worker");
        faults = arguments[1].split(",");
        selector = Selector.open();
        ServerSocketChannel listener = ServerSocketChannel.open();
        listener.bind(new InetSocketAddress("127.0.0.1", 0));
        listener.configureBlocking(false).register(selector, SelectionKey.OP_ACCEPT);
        Runtime.getRuntime().addShutdownHook(new Thread(Pool::printLog));
        System.out.println(listener.socket().getLocalPort());
        ByteBuffer request = ByteBuffer.allocateDirect(4096);
        while (true) {
            selector.select();
            for (SelectionKey key : selector.selectedKeys())
                onReady(key, request);
            selector.selectedKeys().clear();
            for (SocketChannel client; (client = handedBack.poll()) != null;)
                reply(client);
        }
    }
}
