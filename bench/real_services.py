"""trace on proxies, pools and other real services, scored against each planter's own log."""

from services import edges, multiplexing, pools, proxy

BENCHMARKS = [multiplexing.http2, multiplexing.taking_turns,
              pools.go_server, pools.java_workers, pools.java_hand_back, proxy.nginx_proxy,
              edges.speaks_first, edges.stalled_reply, edges.accept_queue, edges.hung_server,
              edges.behind_nat, edges.tick_to_trade]
