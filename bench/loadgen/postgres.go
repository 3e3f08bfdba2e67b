package main

import (
	"context"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

const serializationFailure = "40001"

// postgresServer prepares each statement once on each connection, as pgx does by default.
type postgresServer struct {
	url         string
	connections pool[*pgx.Conn]
}

func newPostgres(j job) *postgresServer {
	return &postgresServer{"postgres://bench@" + j.address + "/postgres?sslmode=disable", make(pool[*pgx.Conn], j.concurrency)}
}

func (p *postgresServer) dialect(string) *strings.Replacer {
	return strings.NewReplacer(
		"{hint}", "", "@p", "$", "INT64", "bigint", "FLOAT64", "float8", "STRING(MAX)", `text COLLATE "C"`,
		") PRIMARY KEY (id)", ", PRIMARY KEY (id))", ") PRIMARY KEY (code)", ", PRIMARY KEY (code))")
}

func (p *postgresServer) prepare(ctx context.Context) error {
	return p.connections.fill(func() (*pgx.Conn, error) {
		conn, err := pgx.Connect(ctx, p.url)
		if err == nil {
			// A new backend's first query loads its caches, which belongs with the cost of connecting.
			_, err = conn.Exec(ctx, "SELECT count(*) FROM pg_am WHERE amname = $1", "btree")
		}
		return conn, err
	})
}

func (p *postgresServer) connected(body func(*pgx.Conn) error) error {
	return p.connections.retrying(func(err error) bool {
		failure, isFromServer := errors.AsType[*pgconn.PgError](err)
		return isFromServer && failure.Code == serializationFailure
	}, body)
}

func (p *postgresServer) changeSchema(ctx context.Context, statements []string) error {
	return p.update(ctx, strings.Join(statements, "; "), nil)
}

func (p *postgresServer) insert(ctx context.Context, table string, columns []string, rows [][]any) error {
	return p.connected(func(conn *pgx.Conn) error {
		_, err := conn.CopyFrom(ctx, pgx.Identifier{table}, columns, pgx.CopyFromRows(rows))
		return err
	})
}

func (p *postgresServer) read(ctx context.Context, table string, id int64, each rowFunc) error {
	return p.query(ctx, selected+" FROM "+table+" WHERE id = $1", []any{id}, each)
}

func (p *postgresServer) query(ctx context.Context, sql string, arguments []any, each rowFunc) error {
	return p.connected(func(conn *pgx.Conn) error {
		rows, _ := conn.Query(ctx, sql, arguments...)
		for rows.Next() {
			each(func() []any {
				// An error here also ends the rows, and is returned below.
				values, _ := rows.Values()
				for index, value := range values {
					if sum, isNumeric := value.(pgtype.Numeric); isNumeric {
						values[index], _ = sum.Value()
					}
				}
				return values
			})
		}
		return rows.Err()
	})
}

func (p *postgresServer) increment(ctx context.Context, table string, id int64) error {
	return p.serializable(ctx, func(tx pgx.Tx) error {
		var balance int64
		err := tx.QueryRow(ctx, "SELECT balance FROM "+table+" WHERE id = $1", id).Scan(&balance)
		if err == nil {
			_, err = tx.Exec(ctx, "UPDATE "+table+" SET balance = $2 WHERE id = $1", id, balance+1)
		}
		return err
	})
}

func (p *postgresServer) update(ctx context.Context, sql string, arguments []any) error {
	return p.serializable(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, sql, arguments...)
		return err
	})
}

func (p *postgresServer) serializable(ctx context.Context, body func(pgx.Tx) error) error {
	return p.connected(func(conn *pgx.Conn) error {
		return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.Serializable}, body)
	})
}
