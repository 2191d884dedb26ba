// Reads UDP ticks, and sends a TCP order for each one that asks for it.
//
//	trader VENUE   prints its port for ticks
//
// An order is as long as its tick, which shows whether the two were linked rightly.
package main

import (
	"fmt"
	"log"
	"net"
	"os"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	venue, err := net.Dial("tcp", os.Args[1])
	check(err)
	ticks, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(err)
	fmt.Println(ticks.LocalAddr().(*net.UDPAddr).Port)
	tick := make([]byte, 2048)
	for {
		size, err := ticks.Read(tick)
		check(err)
		if tick[0] != 0 {
			_, err = venue.Write(tick[:size])
			check(err)
		}
	}
}
