// A gRPC server, and 16 callers for it. They use TLS if TLS_PEM names a key and its certificate.
//
//	rpc serve                                prints its port
//	rpc call shared|separate PORT CALLS AGE  as `call` in protocols/web.py describes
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
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const (
	callers        = 16
	canary         = "Canary7secret"
	monotonicClock = 1 // which whylate's messages use
)

type service struct {
	health.UnimplementedHealthServer
}

// Replies come out of order.
func (service) Check(_ context.Context, request *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	time.Sleep(time.Duration(rand.Intn(2000)) * time.Microsecond)
	if request.Service != canary {
		return nil, status.Error(codes.NotFound, canary)
	}
	return &health.HealthCheckResponse{}, nil
}

// Sends one message, and then waits.
func (service) Watch(_ *health.HealthCheckRequest, stream health.Health_WatchServer) error {
	check(stream.Send(&health.HealthCheckResponse{}))
	<-stream.Context().Done()
	return nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func nowNs() int64 {
	var now syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, monotonicClock, uintptr(unsafe.Pointer(&now)), 0)
	return now.Nano()
}

func serve() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	var options []grpc.ServerOption
	if pem := os.Getenv("TLS_PEM"); pem != "" {
		secure, err := credentials.NewServerTLSFromFile(pem, pem)
		check(err)
		options = append(options, grpc.Creds(secure))
	}
	server := grpc.NewServer(options...)
	health.RegisterHealthServer(server, &service{})
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	check(server.Serve(listener))
}

func callOnce(client health.HealthClient, number int64) {
	id := fmt.Sprintf("%016x", number)
	traced := metadata.AppendToOutgoingContext(context.Background(),
		"traceparent", "00-"+id+id+"-"+id+"-01", "authorization", canary)
	request, outcome := &health.HealthCheckRequest{Service: canary}, "OK"
	if number%5 == 0 {
		request.Service = ""
	}
	start := nowNs()
	_, err := client.Check(traced, request)
	end := nowNs()
	if status.Code(err) == codes.NotFound {
		outcome = "NOT_FOUND"
	} else {
		check(err)
	}
	fmt.Printf("%s\t/grpc.health.v1.Health/Check\t%s\t%d\t%d\n", id, outcome, start, end)
}

func connect(channels, port, age string) (clients [callers]health.HealthClient) {
	security := grpc.WithInsecure()
	if pem := os.Getenv("TLS_PEM"); pem != "" {
		secure, err := credentials.NewClientTLSFromFile(pem, "")
		check(err)
		security = grpc.WithTransportCredentials(secure)
	}
	for i := range clients {
		if clients[i] = clients[0]; i == 0 || channels == "separate" {
			channel, err := grpc.Dial("127.0.0.1:"+port, security, grpc.WithBlock())
			check(err)
			clients[i] = health.NewHealthClient(channel)
		}
		if age == "old" {
			_, err := clients[i].Check(context.Background(), &health.HealthCheckRequest{Service: canary})
			check(err)
		}
	}
	return clients
}

func call(channels, port string, count int64, age string) {
	var clients [callers]health.HealthClient
	if age != "later" {
		clients = connect(channels, port, age)
	}
	started := make(chan os.Signal, 1)
	signal.Notify(started, syscall.SIGUSR2)
	fmt.Println("ready")
	<-started
	if age == "later" {
		clients = connect(channels, port, age)
	}

	_, err := clients[0].Watch(context.Background(), &health.HealthCheckRequest{})
	check(err)
	var made atomic.Int64
	var running sync.WaitGroup
	for _, client := range clients {
		running.Add(1)
		go func(client health.HealthClient) {
			defer running.Done()
			for number := made.Add(1); number <= count; number = made.Add(1) {
				callOnce(client, number)
			}
		}(client)
	}
	running.Wait()
}

func main() {
	if os.Args[1] == "serve" {
		serve()
	}
	count, err := strconv.ParseInt(os.Args[4], 10, 64)
	check(err)
	call(os.Args[2], os.Args[3], count, os.Args[5])
}
