package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
)

// The SQL workloads, written once for Spanner and PostgreSQL. Statements are in GoogleSQL, with parameters @p1 and up.

const (
	branches   = 100
	maxBalance = 100_000
)

var (
	accountColumns = []string{"id", "email", "branch", "balance", "score", "note"}
	branchColumns  = []string{"code", "city"}
	selected       = "SELECT " + strings.Join(accountColumns, ", ")
)

var schema = []string{
	"CREATE TABLE {accounts} (id INT64 NOT NULL, email STRING(MAX), branch INT64, balance INT64, score FLOAT64, " +
		"note STRING(MAX)) PRIMARY KEY (id)",
	"CREATE INDEX {accounts}_by_email ON {accounts} (email)",
	"CREATE TABLE {branches} (code INT64 NOT NULL, city STRING(MAX)) PRIMARY KEY (code)",
}

var statements = map[string]string{
	"point-query": selected + " FROM {accounts} WHERE id = @p1",
	"index-query": selected + " FROM {accounts}{hint} WHERE email = @p1",
	"scan":        selected + " FROM {accounts}",
	"join":        "SELECT id, city FROM {accounts} JOIN {branches} ON branch = code WHERE balance < 10000",
	"group-by":    "SELECT branch, COUNT(*), SUM(balance) FROM {accounts} GROUP BY branch",
	"dml":         "UPDATE {accounts} SET balance = balance + 1 WHERE id = @p1",
}

// rowFunc receives a row's values. They are decoded only if somebody will look at them.
type rowFunc func(values func() []any)

// sqlServer is what the workloads need of a server.
type sqlServer interface {
	// dialect returns what turns a statement into the server's own.
	dialect(accounts string) *strings.Replacer
	// prepare does what a client does once: it opens its sessions or connections.
	prepare(ctx context.Context) error
	changeSchema(ctx context.Context, statements []string) error
	insert(ctx context.Context, table string, columns []string, rows [][]any) error
	read(ctx context.Context, table string, id int64, each rowFunc) error
	query(ctx context.Context, sql string, arguments []any, each rowFunc) error
	// increment reads a balance and writes it back one higher, in a serializable transaction.
	increment(ctx context.Context, table string, id int64) error
	// update runs a statement in a serializable transaction of its own.
	update(ctx context.Context, sql string, arguments []any) error
}

func (d dataset) id(row int) int64 {
	row += d.firstRow
	if d.sequential {
		return int64(row)
	}
	return int64(scramble(uint64(row)) >> 1)
}

func email(row int) string {
	return string(appendHex(nil, scramble(uint64(row)))) + "@example.com"
}

func (d dataset) account(row int) []any {
	random := scramble(scramble(uint64(row)))
	note := string(appendHex(appendHex(nil, random), scramble(random)))
	branch, balance := int64(random%branches), int64(random/branches%maxBalance)
	return []any{d.id(row), email(d.firstRow + row), branch, balance, float64(random>>44) / 8, note}
}

// planAccounts returns how many calls the job takes, and the function that makes one.
func planAccounts(server sqlServer, j job) (int, caller, error) {
	accounts, branchTable := "accounts_"+j.table, "branches_"+j.table
	names := strings.NewReplacer("{accounts}", accounts, "{branches}", branchTable)
	render := func(statement string) string { return server.dialect(accounts).Replace(names.Replace(statement)) }
	sql := render(statements[j.operation])
	ctx, cancel := context.WithTimeout(context.Background(), callDeadline)
	defer cancel()
	if err := server.prepare(ctx); err != nil {
		return 0, nil, err
	}

	changeSchema := func(ctx context.Context, templates ...string) error {
		var rendered []string
		for _, template := range templates {
			rendered = append(rendered, render(template))
		}
		return server.changeSchema(ctx, rendered)
	}
	querying := func(arguments func(row int) []any) caller {
		return reading(func(ctx context.Context, index int, each rowFunc) error {
			return server.query(ctx, sql, arguments(j.data.pick(index)), each)
		})
	}
	switch j.operation {
	case "connect":
		return 1, writing(0, func(context.Context, int) error { return nil }), nil
	case "create-table":
		return 1, writing(0, func(ctx context.Context, _ int) error {
			if err := changeSchema(ctx, schema...); err != nil {
				return err
			}
			var rows [][]any
			for code := range int64(branches) {
				rows = append(rows, []any{code, fmt.Sprint("City ", code)})
			}
			return server.insert(ctx, branchTable, branchColumns, rows)
		}), nil
	case "create-bare-table":
		return 1, writing(0, func(ctx context.Context, _ int) error { return changeSchema(ctx, schema[0]) }), nil
	case "backfill":
		return 1, writing(0, func(ctx context.Context, _ int) error {
			return changeSchema(ctx, "CREATE INDEX {accounts}_by_note ON {accounts} (note)", "DROP INDEX {accounts}_by_note")
		}), nil
	case "delete-table":
		return 1, writing(0, func(ctx context.Context, _ int) error {
			return changeSchema(ctx, "DROP INDEX {accounts}_by_email", "DROP TABLE {accounts}", "DROP TABLE {branches}")
		}), nil
	case "insert":
		size := min(j.batchRows, j.data.rows)
		return j.data.rows / size, writing(size, func(ctx context.Context, batch int) error {
			rows := make([][]any, size)
			for offset := range rows {
				rows[offset] = j.data.account(batch*size + offset)
			}
			return server.insert(ctx, accounts, accountColumns, rows)
		}), nil
	case "transaction":
		return j.calls, writing(1, func(ctx context.Context, index int) error {
			return server.increment(ctx, accounts, j.data.id(j.data.pick(index)))
		}), nil
	case "dml":
		return j.calls, writing(1, func(ctx context.Context, index int) error {
			return server.update(ctx, sql, []any{j.data.id(j.data.pick(index))})
		}), nil
	case "point-read":
		return j.calls, reading(func(ctx context.Context, index int, each rowFunc) error {
			return server.read(ctx, accounts, j.data.id(j.data.pick(index)), each)
		}), nil
	case "point-query":
		return j.calls, querying(func(row int) []any { return []any{j.data.id(row)} }), nil
	case "index-query":
		return j.calls, querying(func(row int) []any { return []any{email(row)} }), nil
	case "count":
		sql = render(statements["scan"])
		return j.calls, querying(func(int) []any { return nil }), nil
	case "scan", "join", "group-by":
		call := querying(func(int) []any { return nil })
		return j.calls, func(ctx context.Context, index int, transcript *bytes.Buffer) (tally, error) {
			// The work is in the rows that are read, however few are returned.
			_, err := call(ctx, index, transcript)
			return tally{rows: j.data.rows}, err
		}, nil
	}
	return 0, nil, fmt.Errorf("unknown operation %q", j.operation)
}

func writing(rows int, write func(ctx context.Context, index int) error) caller {
	return func(ctx context.Context, index int, _ *bytes.Buffer) (tally, error) {
		return tally{rows: rows}, write(ctx, index)
	}
}

// reading counts the rows of an answer, and transcribes them sorted, since no query here asks for an order.
func reading(read func(ctx context.Context, index int, each rowFunc) error) caller {
	return func(ctx context.Context, index int, transcript *bytes.Buffer) (tally, error) {
		var counted tally
		var lines []string
		err := read(ctx, index, func(values func() []any) {
			counted.rows++
			if transcript != nil {
				lines = append(lines, fmt.Sprintln(values()...))
			}
		})
		slices.Sort(lines)
		for _, line := range lines {
			transcript.WriteString(line)
		}
		return counted, err
	}
}
