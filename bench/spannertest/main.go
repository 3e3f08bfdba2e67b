// Spannertest serves Go's in-memory fake of Spanner on a free loopback port, and prints its address.
package main

import (
	"fmt"
	"log"

	"cloud.google.com/go/spanner/spannertest"
)

func main() {
	server, err := spannertest.NewServer("127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server.SetLogger(func(string, ...any) {})
	fmt.Println(server.Addr)
	select {}
}
