// A web server with the usual faults of Go services. Prints its port. A reply tells when its
// handler's fault began and ended, on the monotonic clock.
package main

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

const stall = 80 * time.Millisecond

var (
	backend = flag.String("backend", "", "the address of another such server")
	objects = flag.Int("objects", 0, "to keep on the heap")
	client  = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

	stalledUntil atomic.Int64
	garbage      atomic.Value
)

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

func askBackend(path string) {
	reply, err := client.Get("http://" + *backend + path)
	check(err)
	defer reply.Body.Close()
	io.Copy(io.Discard, reply.Body)
}

type item struct {
	next  *item
	price [3]int
}

type stock struct {
	lock  sync.Mutex
	items []*item
	sold  int
}

func (s *stock) sell() {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.sold++
}

func (s *stock) save() {
	s.lock.Lock()
	defer s.lock.Unlock()
	askBackend("/slow")
}

// Most of its time is spent in the standard library's assembly.
func hashReport() {
	page := make([]byte, 4096)
	for start := time.Now(); time.Since(start) < stall; {
		sum := sha256.Sum256(page)
		copy(page, sum[:])
	}
}

func waitForClock() {
	for start := time.Now(); time.Since(start) < stall; {
	}
}

func waitForWorker(jobs chan chan bool) {
	done := make(chan bool)
	jobs <- done
	<-done
}

func work(jobs chan chan bool) {
	for done := range jobs {
		time.Sleep(stall)
		done <- true
	}
}

func main() {
	flag.Parse()
	shop, jobs := &stock{items: make([]*item, *objects)}, make(chan chan bool)
	for i := range shop.items {
		shop.items[i*7919%len(shop.items)] = &item{next: shop.items[i/2]}
	}
	runtime.GC()
	go work(jobs)
	for path, handle := range map[string]func(){
		"/":        shop.sell,
		"/save":    shop.save,
		"/page":    func() { garbage.Store(make([]*item, 4096)) },
		"/collect": runtime.GC,
		"/report":  hashReport,
		"/spin":    waitForClock,
		"/job":     func() { waitForWorker(jobs) },
		"/proxy":   func() { askBackend("/price") },
		"/slow":    func() { time.Sleep(stall) },
		"/price":   func() { time.Sleep(time.Duration(stalledUntil.Load() - nowNs())) },
		"/stall":   func() { stalledUntil.Store(nowNs() + stall.Nanoseconds()); time.Sleep(stall) },
	} {
		handle := handle
		http.HandleFunc(path, func(reply http.ResponseWriter, _ *http.Request) {
			start := nowNs()
			handle()
			fmt.Fprintln(reply, "", start, nowNs(), "done")
		})
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	check(http.Serve(listener, nil))
}
