import java.io.InputStream;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.locks.LockSupport;

/**
 * Echoes one connection while the JVM collects. Usage: inline|background
 * It prints its port. Inline, requests make the garbage; in the background, another thread does.
 */
public class CollectingServer {
    private static final byte[][] kept = new byte[200_000][];
    private static int next;

    private static void allocate(int count) {
        for (int i = 0; i < count; i++)
            kept[next++ % kept.length] = new byte[48];
    }

    public static void main(String[] arguments) throws Exception {
        boolean inline = arguments[0].equals("inline");
        allocate(kept.length);
        if (!inline) {
            Thread allocator = new Thread(() -> {
                for (;;) {
                    allocate(2000);
                    LockSupport.parkNanos(500_000);
                }
            });
            allocator.setDaemon(true);
            allocator.start();
        }
        try (ServerSocket listener = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            System.out.println(listener.getLocalPort());
            Socket peer = listener.accept();
            InputStream in = peer.getInputStream();
            OutputStream out = peer.getOutputStream();
            byte[] data = new byte[64];
            for (int size; (size = in.read(data)) > 0; ) {
                allocate(inline ? 1000 : 0);
                out.write(data, 0, size);
            }
        }
    }
}
