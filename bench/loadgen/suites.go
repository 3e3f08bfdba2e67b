package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"

	pb "cloud.google.com/go/spanner/apiv1/spannerpb"
	"github.com/jackc/pgx/v5"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// What the workloads that others designed have in common. Their operations are named SUITE-STEP, such as tpch-load.

var suites = map[string]func(conn *grpc.ClientConn, j job, step string) (int, caller, error){
	"tpcc": planTPCC,
	"tpch": planTPCH,
	"ycsb": planYCSB,
}

// statementFunc runs a statement in a transaction, and returns its rows.
type statementFunc func(sql string, arguments ...any) ([][]any, error)

// suiteServer takes statements in GoogleSQL.
type suiteServer interface {
	sqlServer
	// spelled returns a statement with the server's own parameters.
	spelled(sql string) string
	define(ctx context.Context, statements []string) error
	analyze(ctx context.Context) error
	// transact runs the body in a serializable transaction, again if that is aborted, and commits unless it fails.
	transact(ctx context.Context, isReadOnly bool, body func(statementFunc) error) error
}

func openSuiteServer(conn *grpc.ClientConn, j job) (suiteServer, error) {
	var server suiteServer = newSpanner(conn, j)
	if j.api == "postgres" {
		server = newPostgres(j)
	}
	ctx, cancel := context.WithTimeout(context.Background(), callDeadline)
	defer cancel()
	return server, server.prepare(ctx)
}

func (s *spannerServer) spelled(sql string) string {
	return sql
}

func (s *spannerServer) define(ctx context.Context, statements []string) error {
	return s.changeSchema(ctx, statements)
}

func (s *spannerServer) analyze(ctx context.Context) error {
	return s.changeSchema(ctx, []string{"ANALYZE"})
}

func (s *spannerServer) transact(ctx context.Context, isReadOnly bool, body func(statementFunc) error) error {
	return s.inSession(ctx, func(ctx context.Context, session string) error {
		selector, seqno := begin, int64(0)
		if isReadOnly {
			selector = &pb.TransactionSelector{Selector: &pb.TransactionSelector_Begin{Begin: strong.GetSingleUse()}}
		}
		err := body(func(sql string, arguments ...any) (rows [][]any, err error) {
			request := sqlRequest(session, selector, sql, arguments)
			seqno++
			request.Seqno = seqno
			var id []byte
			// As Google's clients do, it streams the answers of queries alone.
			if strings.HasPrefix(sql, "SELECT") {
				stream, failure := s.client.ExecuteStreamingSql(ctx, request)
				id, err = receiveRows(stream, failure, func(values func() []any) { rows = append(rows, values()) })
			} else {
				var result *pb.ResultSet
				result, err = s.client.ExecuteSql(ctx, request)
				id = result.GetMetadata().GetTransaction().GetId()
			}
			if id != nil {
				selector = &pb.TransactionSelector{Selector: &pb.TransactionSelector_Id{Id: id}}
			}
			return rows, err
		})
		switch {
		case isReadOnly || selector == begin || status.Code(err) == codes.Aborted:
			return err
		case err == nil:
			return s.commit(ctx, session, selector.GetId())
		}
		if _, failure := s.client.Rollback(ctx, &pb.RollbackRequest{Session: session, TransactionId: selector.GetId()}); failure != nil {
			return failure
		}
		return err
	})
}

func (p *postgresServer) spelled(sql string) string {
	return strings.ReplaceAll(strings.ReplaceAll(sql, "@p", "$"), "INT64", "bigint")
}

var keyClause = regexp.MustCompile(`\)\s+(PRIMARY KEY \(.*\))(, INTERLEAVE IN PARENT \w+)?`)

// define leaves interleaving out, and puts no foreign key in its place.
func (p *postgresServer) define(ctx context.Context, statements []string) error {
	var translated []string
	for _, statement := range statements {
		translated = append(translated, p.dialect("").Replace(keyClause.ReplaceAllString(statement, ", $1)")))
	}
	return p.changeSchema(ctx, translated)
}

func (p *postgresServer) analyze(ctx context.Context) error {
	return p.connected(func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "VACUUM ANALYZE")
		return err
	})
}

func (p *postgresServer) transact(ctx context.Context, isReadOnly bool, body func(statementFunc) error) error {
	options := pgx.TxOptions{IsoLevel: pgx.Serializable}
	if isReadOnly {
		options.AccessMode = pgx.ReadOnly
	}
	return p.connected(func(conn *pgx.Conn) error {
		return pgx.BeginTxFunc(ctx, conn, options, func(tx pgx.Tx) error {
			return body(func(sql string, arguments ...any) ([][]any, error) {
				// An error here also ends the rows, and is returned below.
				rows, _ := tx.Query(ctx, p.spelled(sql), arguments...)
				return pgx.CollectRows(rows, func(row pgx.CollectableRow) ([]any, error) { return row.Values() })
			})
		})
	})
}

func statementsIn(script string) []string {
	return strings.Split(strings.TrimSuffix(strings.TrimSpace(script), ";"), ";\n\n")
}

const loaderBatchRows = 2000

var (
	tablePattern  = regexp.MustCompile(`^CREATE TABLE (\w+)`)
	columnPattern = regexp.MustCompile(`(\w+) (?:INT64|STRING|NUMERIC|DATE|TIMESTAMP)`)
)

// loader inserts rows in batches. A parent's table must be defined, and its row added, before its child's.
type loader struct {
	ctx     context.Context
	server  sqlServer
	tables  []string
	columns map[string][]string
	pending map[string][][]any
	rows    int
	err     error
}

// loading plans the one call that defines a schema, fills it and gathers its statistics.
func loading(server suiteServer, schema string, fill func(*loader)) (int, caller, error) {
	return 1, func(ctx context.Context, _ int, _ *bytes.Buffer) (tally, error) {
		l := &loader{ctx: ctx, server: server, columns: map[string][]string{}, pending: map[string][][]any{}}
		for _, statement := range statementsIn(schema) {
			if table := tablePattern.FindStringSubmatch(statement); table != nil {
				l.tables = append(l.tables, table[1])
				for _, column := range columnPattern.FindAllStringSubmatch(statement, -1) {
					l.columns[table[1]] = append(l.columns[table[1]], column[1])
				}
			}
		}
		l.err = server.define(ctx, statementsIn(schema))
		fill(l)
		if l.flush(); l.err != nil {
			return tally{}, l.err
		}
		return tally{rows: l.rows}, server.analyze(ctx)
	}, nil
}

func (l *loader) add(table string, row ...any) {
	l.pending[table] = append(l.pending[table], row)
	if l.rows++; l.rows%loaderBatchRows == 0 {
		l.flush()
	}
}

func (l *loader) flush() {
	for _, table := range l.tables {
		if rows := l.pending[table]; len(rows) > 0 && l.err == nil {
			if err := l.server.insert(l.ctx, table, l.columns[table], rows); err != nil {
				l.err = fmt.Errorf("%s: %w", table, err)
			}
		}
	}
	clear(l.pending)
}

type random struct{ *rand.Rand }

func newRandom(seed uint64) random {
	return random{rand.New(rand.NewPCG(scramble(seed), seed))}
}

// between includes both ends.
func (r random) between(low, high int64) int64 {
	return low + r.Int64N(high-low+1)
}

func (r random) text(shortest, longest int64) string {
	letters := make([]byte, r.between(shortest, longest))
	for index := range letters {
		letters[index] = 'a' + byte(r.IntN(26))
	}
	return string(letters)
}
