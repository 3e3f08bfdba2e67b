package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/magiconair/properties"
	ycsbmeasurement "github.com/pingcap/go-ycsb/pkg/measurement"
	_ "github.com/pingcap/go-ycsb/pkg/workload"
	"github.com/pingcap/go-ycsb/pkg/ycsb"
	"google.golang.org/grpc"
)

// YCSB's workloads A to F. go-ycsb's core workload picks every operation, key and value, and verifies every row that is
// read by key. The bindings are ours: go-ycsb has none for Bigtable, and its own for Spanner looks for credentials.
// The job's rows are the records that exist, each of ten fields of 100 bytes.

// These are the settings of the YCSB paper. The files that come with go-ycsb pick keys uniformly, and scan one row.
var ycsbMixes = map[string]string{
	"load": "",
	"a":    "readproportion=0.5 updateproportion=0.5",
	"b":    "readproportion=0.95 updateproportion=0.05",
	"c":    "readproportion=1",
	"d":    "readproportion=0.95 insertproportion=0.05 requestdistribution=latest",
	"e":    "scanproportion=0.95 insertproportion=0.05 maxscanlength=100",
	"f":    "readproportion=0.5 readmodifywriteproportion=0.5",
}

const (
	ycsbDefaults  = "readproportion=0 updateproportion=0 requestdistribution=zipfian dataintegrity=true"
	ycsbFields    = 10
	ycsbBatchRows = 500
)

type record = map[string][]byte

// ycsbStore is a table on some server.
type ycsbStore interface {
	create(ctx context.Context) error
	// read returns the record of a key, or with isScan so many from that key on.
	read(ctx context.Context, key string, count int, isScan bool) ([]record, error)
	// write is given several records only if they are new.
	write(ctx context.Context, keys []string, records []record, isNew bool) error
}

// planYCSB takes the steps "create", "load", "dump" or a workload's letter.
func planYCSB(conn *grpc.ClientConn, j job, step string) (int, caller, error) {
	if j.api != "bigtable" {
		server, err := openSuiteServer(conn, j)
		if err != nil {
			return 0, nil, err
		}
		return planYCSBStep(ycsbSQL{server.(ycsbSQLServer), j.table}, j, step)
	}
	t := newTable(conn, j, instance)
	calls, call, err := planYCSBStep(ycsbBigtable{t}, j, step)
	if step == "create" {
		return calls, withHeaders(call, "parent", instance), err
	}
	return calls, withHeaders(call, "table_name", t.name), err
}

func planYCSBStep(store ycsbStore, j job, step string) (int, caller, error) {
	if step == "create" {
		return 1, writing(0, func(ctx context.Context, _ int) error { return store.create(ctx) }), nil
	}
	if step == "dump" {
		return 1, func(ctx context.Context, _ int, transcript *bytes.Buffer) (tally, error) {
			records, err := store.read(ctx, "user", j.data.rows+1, true)
			for _, each := range records {
				fmt.Fprintf(transcript, "%s\n", each)
			}
			return tally{rows: len(records)}, err
		}, nil
	}
	workload, err := newYCSBWorkload(j, step)
	if err != nil {
		return 0, nil, err
	}
	// A thread's state is kept in a context.
	threads := make(chan context.Context, j.concurrency)
	for number := range j.concurrency {
		threads <- workload.InitThread(context.Background(), number, j.concurrency)
	}
	calls, operate := j.calls, workload.DoTransaction
	if step == "load" {
		calls = j.data.rows / ycsbBatchRows
		operate = func(thread context.Context, db ycsb.DB) error {
			return workload.DoBatchInsert(thread, ycsbBatchRows, db)
		}
	}
	// A tally's cells are the records that were added.
	return calls, func(ctx context.Context, _ int, _ *bytes.Buffer) (tally, error) {
		thread, db := <-threads, &ycsbBinding{store: store, call: ctx}
		defer func() { threads <- thread }()
		err := operate(thread, db)
		return tally{rows: 1, cells: db.added}, err
	}, nil
}

func newYCSBWorkload(j job, step string) (ycsb.Workload, error) {
	mix, isKnown := ycsbMixes[step]
	if !isKnown {
		return nil, fmt.Errorf("unknown step %q", step)
	}
	lines := strings.Fields(ycsbDefaults + " " + mix + " recordcount=" + strconv.Itoa(j.data.rows))
	if step != "load" && step != "d" {
		// Otherwise it also picks the key after the last.
		lines = append(lines, "insertcount="+strconv.Itoa(j.data.rows-1))
	}
	settings := properties.MustLoadString(strings.Join(lines, "\n"))
	ycsbmeasurement.InitMeasure(settings)
	// It prints its settings, and standard output is for the measurement.
	stdout := os.Stdout
	os.Stdout = os.Stderr
	defer func() { os.Stdout = stdout }()
	return ycsb.GetWorkloadCreator("core").Create(settings)
}

// ycsbBinding serves one operation. The core workload calls no method of the two interfaces but these.
type ycsbBinding struct {
	ycsb.DB
	ycsb.BatchDB
	store ycsbStore
	call  context.Context
	added int
}

func (b *ycsbBinding) Read(_ context.Context, _, key string, _ []string) (record, error) {
	records, err := b.store.read(b.call, key, 1, false)
	if err != nil {
		return nil, err
	}
	if len(records) != 1 || len(records[0]) != ycsbFields {
		return nil, fmt.Errorf("%s is not one whole record: %s", key, records)
	}
	return records[0], nil
}

func (b *ycsbBinding) Scan(_ context.Context, _, key string, count int, _ []string) ([]record, error) {
	records, err := b.store.read(b.call, key, count, true)
	if err == nil && (len(records) == 0 || len(records) > count || !bytes.HasPrefix(records[0]["field0"], []byte(key+":"))) {
		err = fmt.Errorf("a scan of %d records from %s found %d, or began elsewhere", count, key, len(records))
	}
	return records, err
}

func (b *ycsbBinding) Update(_ context.Context, _, key string, values record) error {
	return b.store.write(b.call, []string{key}, []record{values}, false)
}

func (b *ycsbBinding) Insert(ctx context.Context, table, key string, values record) error {
	return b.BatchInsert(ctx, table, []string{key}, []record{values})
}

func (b *ycsbBinding) BatchInsert(_ context.Context, _ string, keys []string, records []record) error {
	b.added += len(keys)
	return b.store.write(b.call, keys, records, true)
}
