package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"cloud.google.com/go/spanner/apiv1/spannerpb"
)

// ycsbSQL reads by queries. It writes by mutations, or on PostgreSQL by single statements, as go-ycsb's bindings do.
type ycsbSQL struct {
	server ycsbSQLServer
	table  string
}

type ycsbSQLServer interface {
	suiteServer
	// put writes one row, whose first column is its key.
	put(ctx context.Context, table string, columns []string, row []any, isNew bool) error
}

var ycsbColumns = strings.Fields("id field0 field1 field2 field3 field4 field5 field6 field7 field8 field9")

func (t ycsbSQL) create(ctx context.Context) error {
	columns := "id STRING(MAX) NOT NULL, " + strings.Join(ycsbColumns[1:], " STRING(MAX), ") + " STRING(MAX)"
	return t.server.define(ctx, []string{"CREATE TABLE " + t.table + " (" + columns + ") PRIMARY KEY (id)"})
}

func (t ycsbSQL) read(ctx context.Context, key string, count int, isScan bool) ([]record, error) {
	sql, arguments := "SELECT * FROM "+t.table+" WHERE id = @p1", []any{key}
	if isScan {
		sql, arguments = "SELECT * FROM "+t.table+" WHERE id >= @p1 ORDER BY id LIMIT @p2", []any{key, int64(count)}
	}
	var records []record
	err := t.server.query(ctx, t.server.spelled(sql), arguments, func(values func() []any) {
		found := make(record, ycsbFields)
		for index, value := range values()[1:] {
			text, _ := value.(string)
			found[ycsbColumns[1+index]] = []byte(text)
		}
		records = append(records, found)
	})
	return records, err
}

func (t ycsbSQL) write(ctx context.Context, keys []string, records []record, isNew bool) error {
	fields, rows := slices.Sorted(maps.Keys(records[0])), make([][]any, len(keys))
	for index, key := range keys {
		rows[index] = []any{key}
		for _, field := range fields {
			rows[index] = append(rows[index], string(records[index][field]))
		}
	}
	columns := append([]string{"id"}, fields...)
	if len(rows) > 1 {
		return t.server.insert(ctx, t.table, columns, rows)
	}
	return t.server.put(ctx, t.table, columns, rows[0], isNew)
}

func (s *spannerServer) put(ctx context.Context, table string, columns []string, row []any, isNew bool) error {
	if isNew {
		return s.insert(ctx, table, columns, [][]any{row})
	}
	return s.apply(ctx, &spannerpb.Mutation{Operation: &spannerpb.Mutation_Update{Update: write(table, columns, row)}})
}

func (p *postgresServer) put(ctx context.Context, table string, columns []string, row []any, isNew bool) error {
	parameters := make([]string, len(row))
	for index := range parameters {
		parameters[index] = "$" + strconv.Itoa(index+1)
	}
	sql := fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)", table, strings.Join(columns, ", "), strings.Join(parameters, ", "))
	if !isNew {
		sql = fmt.Sprintf("UPDATE %s SET (%s) = ROW(%s) WHERE id = $1", table, strings.Join(columns[1:], ", "), strings.Join(parameters[1:], ", "))
	}
	return p.query(ctx, sql, row, nil)
}
