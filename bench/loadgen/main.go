// Loadgen runs one job against one server and prints what it measured as JSON.
//
// It uses the generated stubs on a plain connection, so nothing looks for credentials, retries or exports metrics.
// Its data depends on its flags alone: two servers given the same jobs must end with the same cells.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

const maxMessageBytes = 256 << 20

// job holds the command line.
type job struct {
	api, address, operation, table, filter, transcript string
	calls, concurrency, batchRows, rate                int
	seconds                                            float64
	data                                               dataset
}

func parseFlags() job {
	var j job
	flag.StringVar(&j.api, "api", "bigtable", "bigtable, spanner or postgres")
	flag.StringVar(&j.address, "address", "", "the server, as HOST:PORT")
	flag.StringVar(&j.operation, "operation", "", "create-table, delete-table, point-read, scan or count (a scan that counts the rows returned); for Bigtable also "+
		"mutate-row, mutate-rows, set-cell, add-to-cell, check-and-mutate, read-modify-write or replication-lag; "+
		"for the others connect, create-bare-table, backfill, insert, point-query, index-query, join, group-by, transaction or dml")
	flag.StringVar(&j.table, "table", "bench", "the table's id")
	flag.StringVar(&j.filter, "filter", "none", "what a scan keeps: none (every column), column-range or column-regex")
	flag.StringVar(&j.transcript, "transcript", "", "a file that receives every cell read, one to a line")
	flag.IntVar(&j.calls, "calls", 1, "how many reads, scans or changes to one column; other writes cover each row once")
	flag.Float64Var(&j.seconds, "seconds", 0, "if not 0, no call starts after this long")
	flag.IntVar(&j.rate, "rate", 0, "if not 0, calls are due at this many a second, and are timed from when they were due")
	flag.IntVar(&j.concurrency, "concurrency", 1, "calls in flight")
	flag.IntVar(&j.batchRows, "batch-rows", 1000, "rows in one MutateRows call or bulk commit")
	flag.IntVar(&j.data.rows, "rows", 100_000, "rows in the data set")
	flag.IntVar(&j.data.firstRow, "first-row", 0, "added to each row's number in its key, so that a load adds to an earlier one")
	flag.IntVar(&j.data.cells, "cells", 10, "cells in a row")
	flag.IntVar(&j.data.version, "version", 0, "a later version has other values and a later timestamp")
	flag.BoolVar(&j.data.sequential, "sequential", false, "keys ascend, instead of coming in random order")
	flag.Parse()
	return j
}

func run(j job) error {
	if j.address == "" || min(j.calls, j.concurrency, j.batchRows, j.data.rows, j.data.cells) < 1 {
		return fmt.Errorf("an address is required, and every count must be positive")
	}
	conn, err := grpc.NewClient("passthrough:///"+j.address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)))
	if err != nil {
		return err
	}
	defer conn.Close()

	measured, err := measure(conn, j)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(measured)
}

func measure(conn *grpc.ClientConn, j job) (measurement, error) {
	if j.operation == "replication-lag" {
		return measureLag(conn, j)
	}
	calls, call, err := plan(conn, j)
	if err != nil {
		return measurement{}, err
	}
	return drive(calls, j, call)
}

func plan(conn *grpc.ClientConn, j job) (int, caller, error) {
	if name, step, _ := strings.Cut(j.operation, "-"); suites[name] != nil {
		return suites[name](conn, j, step)
	}
	switch j.api {
	case "bigtable":
		return planBigtable(conn, j)
	case "spanner":
		return planAccounts(newSpanner(conn, j), j)
	case "postgres":
		return planAccounts(newPostgres(j), j)
	}
	return 0, nil, fmt.Errorf("unknown API %q", j.api)
}

func main() {
	// The live heap is tiny, so the default setting would collect constantly, on cores that the server shares.
	debug.SetGCPercent(800)
	j := parseFlags()
	if err := run(j); err != nil {
		fmt.Fprintf(os.Stderr, "%s at %s: %v\n", j.operation, j.address, err)
		os.Exit(1)
	}
}
