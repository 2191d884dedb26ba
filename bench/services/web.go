// A net/http server that plants faults, and callers for any HTTP server.
//
//	web serve [OPTIONS]      prints its port, and its log once terminated
//	web call [OPTIONS] URL   prints how many calls it made
package main

import (
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

var (
	secure  = flag.Bool("tls", false, "serve TLS")
	least   = flag.Duration("least", 0, "the shortest usual reply time")
	most    = flag.Duration("most", 0, "the longest")
	faults  = flag.String("faults", "", "to plant in turn: work, sleep, stall")
	every   = flag.Int64("every", 20, "requests for each fault")
	size    = flag.Duration("size", 4*time.Millisecond, "of a fault")
	http2   = flag.Bool("http2", false, "call on one HTTP/2 connection")
	callers = flag.Int("callers", 1, "concurrent callers")
	think   = flag.Duration("think", 0, "a caller's mean pause between calls")
	length  = flag.Duration("for", time.Second, "how long to call")
)

const (
	monotonicClock = 1 // which whylate's messages use
	threadCPUClock = 3
)

func readNs(clock uintptr) int64 {
	var now syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, clock, uintptr(unsafe.Pointer(&now)), 0)
	return now.Nano()
}

func work() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for end := readNs(threadCPUClock) + size.Nanoseconds(); readNs(threadCPUClock) < end; {
	}
}

type planter struct {
	faults   []string
	requests atomic.Int64
	lock     sync.Mutex
	log      strings.Builder
}

func (p *planter) plant(fault string, reply http.ResponseWriter, client string) {
	if fault == "stall" {
		io.WriteString(reply, "the first half\n")
		reply.(http.Flusher).Flush()
	}
	start := readNs(monotonicClock)
	if fault == "work" {
		work()
	} else {
		time.Sleep(*size)
	}
	end := readNs(monotonicClock)
	p.lock.Lock()
	defer p.lock.Unlock()
	fmt.Fprintln(&p.log, fault, client, start, end)
}

func (p *planter) ServeHTTP(reply http.ResponseWriter, request *http.Request) {
	time.Sleep(*least + time.Duration(rand.Float64()*float64(*most-*least)))
	if number := p.requests.Add(1); *faults != "" && number%*every == 0 {
		client := request.Header.Get("Client") // from a proxy
		if client == "" {
			client = request.RemoteAddr
		}
		p.plant(p.faults[int(number / *every)%len(p.faults)], reply, client)
	}
	io.WriteString(reply, "done\n")
}

func serve() {
	handler := &planter{faults: strings.Split(*faults, ",")}
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	if *secure {
		server.EnableHTTP2 = true
		server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
		server.StartTLS()
	} else {
		server.Start()
	}
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	fmt.Println(server.Listener.Addr().(*net.TCPAddr).Port)
	<-terminated
	handler.lock.Lock()
	fmt.Print(handler.log.String())
}

func get(client *http.Client, url string) {
	reply, err := client.Get(url)
	if err != nil {
		log.Fatal(err)
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK || (reply.ProtoMajor == 2) != *http2 {
		log.Fatal(reply.Proto, " ", reply.Status)
	}
	io.Copy(io.Discard, reply.Body)
}

func call(url string) {
	client := &http.Client{Transport: &http.Transport{
		TLSClientConfig:     &tls.Config{InsecureSkipVerify: true}, // httptest's own certificate
		ForceAttemptHTTP2:   *http2,
		MaxIdleConnsPerHost: *callers,
	}}
	get(client, url) // so that HTTP/2's callers find a connection to share
	var calls atomic.Int64
	var running sync.WaitGroup
	end := time.Now().Add(*length)
	for i := 0; i < *callers; i++ {
		running.Add(1)
		go func() {
			defer running.Done()
			for time.Now().Before(end) {
				time.Sleep(time.Duration(rand.ExpFloat64() * float64(*think)))
				get(client, url)
				calls.Add(1)
			}
		}()
	}
	running.Wait()
	fmt.Println(calls.Load() + 1)
}

func main() {
	flag.CommandLine.Parse(os.Args[2:])
	if os.Args[1] == "serve" {
		serve()
	} else {
		call(flag.Arg(0))
	}
}
