// gRPC with one slow method, and callers that share one channel.
//
//	channel serve work|sleep      prints its port
//	channel call PORT CALLERS     calls the slow method at each SIGUSR1, and prints when its
//	                              handler began and ended, on the monotonic clock
package main

import (
	"context"
	"fmt"
	"log"
	"math/rand"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"github.com/golang/protobuf/ptypes/wrappers"
	"google.golang.org/grpc"
)

const stall = 40 * time.Millisecond

type text = wrappers.StringValue

func nowNs() int64 {
	const monotonicClock = 1
	var now syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, monotonicClock, uintptr(unsafe.Pointer(&now)), 0)
	return now.Nano()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func searchCatalog() {
	if os.Args[2] == "sleep" {
		time.Sleep(stall)
		return
	}
	for start := time.Now(); time.Since(start) < stall; {
	}
}

func method(name string, handle func()) grpc.MethodDesc {
	return grpc.MethodDesc{MethodName: name, Handler: func(_ interface{}, _ context.Context,
		decode func(interface{}) error, _ grpc.UnaryServerInterceptor) (interface{}, error) {
		err, start := decode(&text{}), nowNs()
		handle()
		return &text{Value: fmt.Sprint(start, nowNs())}, err
	}}
}

func serve() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	server := grpc.NewServer()
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "shop.Catalog", HandlerType: (*interface{})(nil),
		Methods: []grpc.MethodDesc{method("Get", func() {}), method("Search", searchCatalog)}}, struct{}{})
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	check(server.Serve(listener))
}

func call() {
	channel, err := grpc.Dial("127.0.0.1:"+os.Args[2], grpc.WithInsecure())
	check(err)
	ask := func(name string) string {
		var reply text
		check(channel.Invoke(context.Background(), "/shop.Catalog/"+name, &text{}, &reply))
		return reply.Value
	}
	callers, err := strconv.Atoi(os.Args[3])
	check(err)
	for i := 0; i < callers; i++ {
		go func() {
			for {
				time.Sleep(time.Duration(rand.ExpFloat64() * float64(callers) * float64(time.Millisecond)))
				ask("Get")
			}
		}()
	}
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGUSR1)
	fmt.Println("calling")
	for range asked {
		fmt.Println(ask("Search"))
	}
}

func main() {
	if os.Args[1] == "serve" {
		serve()
	} else {
		call()
	}
}
