// Official makes one kind of call through Google's Go clients. See ../../parts/clients.py for its arguments.
package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"cloud.google.com/go/bigtable"
	"cloud.google.com/go/spanner"
)

const batchRows = 1000

// call makes the index-th call, and returns a number that stands for what it read.
type call func(ctx context.Context, index int) (int64, error)

func bigtableCalls(tableID string, rows int) map[string]call {
	config := bigtable.ClientConfig{MetricsProvider: bigtable.NoopMetricsProvider{}, DisableDirectAccess: true}
	table := must(bigtable.NewClientWithConfig(context.Background(), "bench", "bench", config)).Open(tableID)
	key := func(row int) string { return fmt.Sprintf("user%016x", row) }
	setting := func(row, cells int) *bigtable.Mutation {
		mutation := bigtable.NewMutation()
		for column := range cells {
			mutation.Set("cf", fmt.Sprint("field", column), 1000, fmt.Appendf(nil, "%032x", row))
		}
		return mutation
	}
	return map[string]call{
		"point-read": func(ctx context.Context, index int) (total int64, err error) {
			row, err := table.ReadRow(ctx, key(index%rows))
			for _, cell := range row["cf"] {
				total += int64(crc32.ChecksumIEEE(cell.Value))
			}
			return total, err
		},
		"mutate-row": func(ctx context.Context, index int) (int64, error) {
			return 0, table.Apply(ctx, key(rows+index), setting(rows+index, 1))
		},
		"mutate-rows": func(ctx context.Context, index int) (int64, error) {
			var keys []string
			var mutations []*bigtable.Mutation
			for row := rows + index*batchRows; len(keys) < batchRows; row++ {
				keys, mutations = append(keys, key(row)), append(mutations, setting(row, 10))
			}
			failures, err := table.ApplyBulk(ctx, keys, mutations)
			return 0, errors.Join(append(failures, err)...)
		},
	}
}

func spannerCalls(table string, rows int) map[string]call {
	const database = "projects/bench/instances/bench/databases/bench"
	client := must(spanner.NewClientWithConfig(context.Background(), database, spanner.ClientConfig{DisableNativeMetrics: true}))
	type reader interface {
		ReadRow(context.Context, string, spanner.Key, []string) (*spanner.Row, error)
	}
	balanceOf := func(ctx context.Context, from reader, id int) (balance int64, err error) {
		row, err := from.ReadRow(ctx, table, spanner.Key{id}, []string{"balance"})
		if err == nil {
			err = row.Columns(&balance)
		}
		return balance, err
	}
	return map[string]call{
		"point-read": func(ctx context.Context, index int) (int64, error) {
			return balanceOf(ctx, client.Single(), index%rows)
		},
		"transaction": func(ctx context.Context, index int) (int64, error) {
			_, err := client.ReadWriteTransaction(ctx, func(ctx context.Context, transaction *spanner.ReadWriteTransaction) error {
				balance, err := balanceOf(ctx, transaction, index%rows)
				update := spanner.Update(table, []string{"id", "balance"}, []any{index % rows, balance + 1})
				if err == nil {
					err = transaction.BufferWrite([]*spanner.Mutation{update})
				}
				return err
			})
			return 0, err
		},
		"insert": func(ctx context.Context, index int) (int64, error) {
			var mutations []*spanner.Mutation
			for id := rows + index*batchRows; len(mutations) < batchRows; id++ {
				values := []any{id, fmt.Sprintf("%016x@example.com", id), id}
				mutations = append(mutations, spanner.Insert(table, []string{"id", "email", "balance"}, values))
			}
			_, err := client.Apply(ctx, mutations)
			return 0, err
		},
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	api, operation, table := os.Args[1], os.Args[2], os.Args[3]
	rows, calls, callers := must(strconv.Atoi(os.Args[4])), must(strconv.Atoi(os.Args[5])), must(strconv.Atoi(os.Args[6]))
	callsOf := map[string]func(string, int) map[string]call{"bigtable": bigtableCalls, "spanner": spannerCalls}
	makeCall := callsOf[api](table, rows)[operation]

	var total atomic.Int64
	var workers sync.WaitGroup
	for first := range callers {
		workers.Go(func() {
			for index := first; index < calls; index += callers {
				total.Add(must(makeCall(context.Background(), index)))
			}
		})
	}
	workers.Wait()
	fmt.Println(total.Load())
}
