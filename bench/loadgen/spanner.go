package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"cloud.google.com/go/spanner/admin/database/apiv1/databasepb"
	"cloud.google.com/go/spanner/admin/instance/apiv1/instancepb"
	pb "cloud.google.com/go/spanner/apiv1/spannerpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"
)

const (
	database       = instance + "/databases/bench"
	operationPause = 10 * time.Millisecond
)

var (
	readWrite = &pb.TransactionOptions{Mode: &pb.TransactionOptions_ReadWrite_{ReadWrite: &pb.TransactionOptions_ReadWrite{}}}
	begin     = &pb.TransactionSelector{Selector: &pb.TransactionSelector_Begin{Begin: readWrite}}
	strong    = &pb.TransactionSelector{Selector: &pb.TransactionSelector_SingleUse{SingleUse: &pb.TransactionOptions{
		Mode: &pb.TransactionOptions_ReadOnly_{ReadOnly: &pb.TransactionOptions_ReadOnly{
			TimestampBound: &pb.TransactionOptions_ReadOnly_Strong{Strong: true},
		}},
	}}}
	spannerHeaders = metadata.Pairs(
		"google-cloud-resource-prefix", database,
		"x-goog-spanner-route-to-leader", "true",
		"x-goog-api-client", "grpc/"+grpc.Version)
)

// spannerServer makes the calls that Google's clients make. Each call in flight has a session of its own.
type spannerServer struct {
	conn     *grpc.ClientConn
	client   pb.SpannerClient
	sessions pool[string]
}

func newSpanner(conn *grpc.ClientConn, j job) *spannerServer {
	return &spannerServer{conn, pb.NewSpannerClient(conn), make(pool[string], j.concurrency)}
}

func (s *spannerServer) dialect(accounts string) *strings.Replacer {
	// Google's emulator uses an index only when it is told to.
	return strings.NewReplacer("{hint}", "@{FORCE_INDEX="+accounts+"_by_email}")
}

func (s *spannerServer) prepare(ctx context.Context) error {
	return s.sessions.fill(func() (string, error) {
		request := &pb.CreateSessionRequest{Database: database, Session: &pb.Session{}}
		session, err := s.client.CreateSession(ctx, request)
		if status.Code(err) == codes.NotFound {
			if err = s.createDatabase(ctx); err == nil {
				session, err = s.client.CreateSession(ctx, request)
			}
		}
		return session.GetName(), err
	})
}

func (s *spannerServer) createDatabase(ctx context.Context) error {
	operation, err := instancepb.NewInstanceAdminClient(s.conn).CreateInstance(ctx, &instancepb.CreateInstanceRequest{
		Parent:     project,
		InstanceId: "bench",
		Instance:   &instancepb.Instance{Config: project + "/instanceConfigs/emulator-config", DisplayName: "bench", NodeCount: 1},
	})
	if err = s.await(ctx, operation, err); err != nil {
		return err
	}
	request := &databasepb.CreateDatabaseRequest{Parent: instance, CreateStatement: "CREATE DATABASE bench"}
	operation, err = databasepb.NewDatabaseAdminClient(s.conn).CreateDatabase(ctx, request)
	return s.await(ctx, operation, err)
}

func (s *spannerServer) changeSchema(ctx context.Context, statements []string) error {
	request := &databasepb.UpdateDatabaseDdlRequest{Database: database, Statements: statements}
	operation, err := databasepb.NewDatabaseAdminClient(s.conn).UpdateDatabaseDdl(ctx, request)
	return s.await(ctx, operation, err)
}

func (s *spannerServer) await(ctx context.Context, operation *longrunningpb.Operation, err error) error {
	for err == nil && !operation.Done {
		time.Sleep(operationPause)
		request := &longrunningpb.GetOperationRequest{Name: operation.Name}
		operation, err = longrunningpb.NewOperationsClient(s.conn).GetOperation(ctx, request)
	}
	if err != nil {
		return err
	}
	return status.ErrorProto(operation.GetError())
}

// inSession runs the body again for as long as it is aborted.
func (s *spannerServer) inSession(ctx context.Context, body func(ctx context.Context, session string) error) error {
	ctx = metadata.NewOutgoingContext(ctx, spannerHeaders)
	aborted := func(err error) bool { return status.Code(err) == codes.Aborted }
	return s.sessions.retrying(aborted, func(session string) error { return body(ctx, session) })
}

func (s *spannerServer) insert(ctx context.Context, table string, columns []string, rows [][]any) error {
	// Google's Go and Java clients send a mutation for each row.
	mutations := make([]*pb.Mutation, len(rows))
	for index, row := range rows {
		mutations[index] = &pb.Mutation{Operation: &pb.Mutation_Insert{Insert: write(table, columns, row)}}
	}
	return s.apply(ctx, mutations...)
}

func (s *spannerServer) apply(ctx context.Context, mutations ...*pb.Mutation) error {
	return s.inSession(ctx, func(ctx context.Context, session string) error {
		begun, err := s.client.BeginTransaction(ctx, &pb.BeginTransactionRequest{Session: session, Options: readWrite})
		if err != nil {
			return err
		}
		return s.commit(ctx, session, begun.Id, mutations...)
	})
}

func (s *spannerServer) read(ctx context.Context, table string, id int64, each rowFunc) error {
	return s.inSession(ctx, func(ctx context.Context, session string) error {
		stream, err := s.client.StreamingRead(ctx, readRequest(session, strong, table, accountColumns, id))
		_, err = receiveRows(stream, err, each)
		return err
	})
}

func (s *spannerServer) query(ctx context.Context, sql string, arguments []any, each rowFunc) error {
	return s.inSession(ctx, func(ctx context.Context, session string) error {
		stream, err := s.client.ExecuteStreamingSql(ctx, sqlRequest(session, strong, sql, arguments))
		_, err = receiveRows(stream, err, each)
		return err
	})
}

func (s *spannerServer) increment(ctx context.Context, table string, id int64) error {
	return s.inSession(ctx, func(ctx context.Context, session string) error {
		var text string
		stream, err := s.client.StreamingRead(ctx, readRequest(session, begin, table, []string{"balance"}, id))
		transactionID, err := receiveRows(stream, err, func(values func() []any) { text, _ = values()[0].(string) })
		if err != nil {
			return err
		}
		balance, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return err
		}
		update := &pb.Mutation_Update{Update: write(table, []string{"id", "balance"}, []any{id, balance + 1})}
		return s.commit(ctx, session, transactionID, &pb.Mutation{Operation: update})
	})
}

func (s *spannerServer) update(ctx context.Context, sql string, arguments []any) error {
	return s.inSession(ctx, func(ctx context.Context, session string) error {
		result, err := s.client.ExecuteSql(ctx, sqlRequest(session, begin, sql, arguments))
		if err != nil {
			return err
		}
		return s.commit(ctx, session, result.GetMetadata().GetTransaction().GetId())
	})
}

func (s *spannerServer) commit(ctx context.Context, session string, id []byte, mutations ...*pb.Mutation) error {
	transaction := &pb.CommitRequest_TransactionId{TransactionId: id}
	_, err := s.client.Commit(ctx, &pb.CommitRequest{Session: session, Transaction: transaction, Mutations: mutations})
	return err
}

func readRequest(session string, selector *pb.TransactionSelector, table string, columns []string, id int64) *pb.ReadRequest {
	keys := &pb.KeySet{Keys: []*structpb.ListValue{list([]any{id})}}
	return &pb.ReadRequest{Session: session, Transaction: selector, Table: table, Columns: columns, KeySet: keys}
}

func sqlRequest(session string, selector *pb.TransactionSelector, sql string, arguments []any) *pb.ExecuteSqlRequest {
	values, types := map[string]*structpb.Value{}, map[string]*pb.Type{}
	for index, argument := range arguments {
		name := fmt.Sprint("p", index+1)
		value, code := encode(argument)
		values[name], types[name] = value, &pb.Type{Code: code}
	}
	return &pb.ExecuteSqlRequest{
		Session: session, Transaction: selector, Sql: sql, Params: &structpb.Struct{Fields: values}, ParamTypes: types, Seqno: 1,
	}
}

func write(table string, columns []string, row []any) *pb.Mutation_Write {
	return &pb.Mutation_Write{Table: table, Columns: columns, Values: []*structpb.ListValue{list(row)}}
}

func list(row []any) *structpb.ListValue {
	values := make([]*structpb.Value, len(row))
	for index, value := range row {
		values[index], _ = encode(value)
	}
	return &structpb.ListValue{Values: values}
}

func encode(value any) (*structpb.Value, pb.TypeCode) {
	switch value := value.(type) {
	case nil:
		return structpb.NewNullValue(), pb.TypeCode_TYPE_CODE_UNSPECIFIED
	case time.Time:
		return structpb.NewStringValue(value.Format(time.RFC3339Nano)), pb.TypeCode_TIMESTAMP
	case int64:
		return structpb.NewStringValue(strconv.FormatInt(value, 10)), pb.TypeCode_INT64
	case float64:
		return structpb.NewNumberValue(value), pb.TypeCode_FLOAT64
	}
	return structpb.NewStringValue(value.(string)), pb.TypeCode_STRING
}

// receiveRows cuts the stream that a call opened into rows, and returns the id of the transaction that it began.
func receiveRows(stream grpc.ServerStreamingClient[pb.PartialResultSet], err error, each rowFunc) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	var head *pb.ResultSetMetadata
	var pending []*structpb.Value
	isChunked := false
	err = receive(stream, func(response *pb.PartialResultSet) error {
		if head == nil {
			head = response.Metadata
		}
		if last := len(pending) - 1; isChunked && len(response.Values) > 0 {
			pending[last] = structpb.NewStringValue(pending[last].GetStringValue() + response.Values[0].GetStringValue())
			response.Values = response.Values[1:]
		}
		pending, isChunked = append(pending, response.Values...), response.ChunkedValue
		width := len(head.GetRowType().GetFields())
		for ; width > 0 && (len(pending) > width || len(pending) == width && !isChunked); pending = pending[width:] {
			each((&structpb.ListValue{Values: pending[:width]}).AsSlice)
		}
		return nil
	})
	return head.GetTransaction().GetId(), err
}
