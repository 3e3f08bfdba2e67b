package main

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/url"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	project        = "projects/bench"
	instance       = project + "/instances/bench"
	filteredColumn = 3
)

var filters = map[string]*pb.RowFilter{
	"none":         nil,
	"column-range": onlyColumn(filteredColumn),
	"column-regex": {Filter: &pb.RowFilter_ColumnQualifierRegexFilter{
		ColumnQualifierRegexFilter: qualifier(filteredColumn),
	}},
}

func onlyColumn(column int) *pb.RowFilter {
	return &pb.RowFilter{Filter: &pb.RowFilter_ColumnRangeFilter{ColumnRangeFilter: &pb.ColumnRange{
		FamilyName:     family,
		StartQualifier: &pb.ColumnRange_StartQualifierClosed{StartQualifierClosed: qualifier(column)},
		EndQualifier:   &pb.ColumnRange_EndQualifierClosed{EndQualifierClosed: qualifier(column)},
	}}}
}

// table makes a job's calls on one Bigtable table.
type table struct {
	job
	instance, name string
	admin          adminpb.BigtableTableAdminClient
	client         pb.BigtableClient
}

func newTable(conn *grpc.ClientConn, j job, instance string) *table {
	name := instance + "/tables/" + j.table
	return &table{j, instance, name, adminpb.NewBigtableTableAdminClient(conn), pb.NewBigtableClient(conn)}
}

// planBigtable returns how many calls the job takes, and the function that makes one.
func planBigtable(conn *grpc.ClientConn, j job) (int, caller, error) {
	t := newTable(conn, j, instance)
	if _, known := filters[j.filter]; !known {
		return 0, nil, fmt.Errorf("unknown filter %q", j.filter)
	}
	switch j.operation {
	case "create-table":
		return 1, withHeaders(t.create, "parent", instance), nil
	case "delete-table":
		return 1, withHeaders(t.delete, "name", t.name), nil
	case "mutate-row":
		return j.data.rows, withHeaders(t.mutateRow, "table_name", t.name), nil
	case "mutate-rows":
		return (j.data.rows + j.batchRows - 1) / j.batchRows, withHeaders(t.mutateRows, "table_name", t.name), nil
	case "set-cell":
		return j.calls, withHeaders(t.setCell, "table_name", t.name), nil
	case "add-to-cell":
		return j.calls, withHeaders(t.addToCell, "table_name", t.name), nil
	case "check-and-mutate":
		return j.calls, withHeaders(t.checkAndMutate, "table_name", t.name), nil
	case "read-modify-write":
		return j.calls, withHeaders(t.readModifyWrite, "table_name", t.name), nil
	case "point-read":
		return j.calls, withHeaders(t.pointRead, "table_name", t.name), nil
	case "scan", "count":
		return j.calls, withHeaders(t.scan, "table_name", t.name), nil
	}
	return 0, nil, fmt.Errorf("unknown operation %q", j.operation)
}

// withHeaders adds the headers that Google's clients send, since reading them is part of a server's cost.
func withHeaders(call caller, field, resource string) caller {
	// A message of three booleans always marshals.
	features, _ := proto.Marshal(&pb.FeatureFlags{ReverseScans: true, LastScannedRowResponses: true, RetryInfo: true})
	headers := metadata.Pairs(
		"x-goog-request-params", field+"="+url.QueryEscape(resource),
		"google-cloud-resource-prefix", resource,
		"bigtable-features", base64.URLEncoding.EncodeToString(features),
		"x-goog-api-client", "grpc/"+grpc.Version)
	return func(ctx context.Context, index int, transcript *bytes.Buffer) (tally, error) {
		return call(metadata.NewOutgoingContext(ctx, headers), index, transcript)
	}
}

func (t *table) create(ctx context.Context, _ int, _ *bytes.Buffer) (tally, error) {
	sum := &adminpb.Type{Kind: &adminpb.Type_AggregateType{AggregateType: &adminpb.Type_Aggregate{
		InputType:  &adminpb.Type{Kind: &adminpb.Type_Int64Type{Int64Type: &adminpb.Type_Int64{}}},
		Aggregator: &adminpb.Type_Aggregate_Sum_{Sum: &adminpb.Type_Aggregate_Sum{}},
	}}}
	_, err := t.admin.CreateTable(ctx, &adminpb.CreateTableRequest{
		Parent:  t.instance,
		TableId: t.table,
		Table:   &adminpb.Table{ColumnFamilies: map[string]*adminpb.ColumnFamily{family: {}, sumFamily: {ValueType: sum}}},
	})
	return tally{}, err
}

func (t *table) delete(ctx context.Context, _ int, _ *bytes.Buffer) (tally, error) {
	_, err := t.admin.DeleteTable(ctx, &adminpb.DeleteTableRequest{Name: t.name})
	return tally{}, err
}

func (t *table) mutations(row int) []*pb.Mutation {
	mutations := make([]*pb.Mutation, t.data.cells)
	for column := range mutations {
		mutations[column] = t.setting(row, column)
	}
	return mutations
}

func (t *table) setting(row, column int) *pb.Mutation {
	return &pb.Mutation{Mutation: &pb.Mutation_SetCell_{SetCell: &pb.Mutation_SetCell{
		FamilyName:      family,
		ColumnQualifier: qualifier(column),
		TimestampMicros: t.data.timestampMicros(),
		Value:           t.data.value(row, column),
	}}}
}

func (t *table) mutateRow(ctx context.Context, row int, _ *bytes.Buffer) (tally, error) {
	request := &pb.MutateRowRequest{TableName: t.name, RowKey: t.data.key(row), Mutations: t.mutations(row)}
	_, err := t.client.MutateRow(ctx, request)
	return tally{1, t.data.cells}, err
}

func (t *table) mutateRows(ctx context.Context, batch int, _ *bytes.Buffer) (tally, error) {
	request := &pb.MutateRowsRequest{TableName: t.name}
	for row := batch * t.batchRows; row < min((batch+1)*t.batchRows, t.data.rows); row++ {
		entry := &pb.MutateRowsRequest_Entry{RowKey: t.data.key(row), Mutations: t.mutations(row)}
		request.Entries = append(request.Entries, entry)
	}
	stream, err := t.client.MutateRows(ctx, request)
	if err != nil {
		return tally{}, err
	}
	acknowledged := 0
	err = receive(stream, func(response *pb.MutateRowsResponse) error {
		for _, entry := range response.Entries {
			if err := status.ErrorProto(entry.Status); err != nil {
				return fmt.Errorf("entry %d: %w", entry.Index, err)
			}
			acknowledged++
		}
		return nil
	})
	return tally{acknowledged, acknowledged * t.data.cells}, err
}

func (t *table) pointRead(ctx context.Context, index int, transcript *bytes.Buffer) (tally, error) {
	rows := &pb.RowSet{RowKeys: [][]byte{t.data.key(t.data.pick(index))}}
	return t.read(ctx, &pb.ReadRowsRequest{TableName: t.name, Rows: rows, RowsLimit: 1}, transcript)
}

func (t *table) scan(ctx context.Context, _ int, transcript *bytes.Buffer) (tally, error) {
	return t.read(ctx, &pb.ReadRowsRequest{TableName: t.name, Filter: filters[t.filter]}, transcript)
}

func (t *table) read(ctx context.Context, request *pb.ReadRowsRequest, transcript *bytes.Buffer) (tally, error) {
	stream, err := t.client.ReadRows(ctx, request)
	if err != nil {
		return tally{}, err
	}
	merger := chunkMerger{transcript: transcript}
	err = receive(stream, func(response *pb.ReadRowsResponse) error {
		for _, chunk := range response.Chunks {
			if err := merger.add(chunk); err != nil {
				return err
			}
		}
		return nil
	})
	return merger.tally, err
}

func receive[Response any](stream grpc.ServerStreamingClient[Response], handle func(*Response) error) error {
	for {
		response, err := stream.Recv()
		if err == io.EOF {
			return nil
		}
		if err == nil {
			err = handle(response)
		}
		if err != nil {
			return err
		}
	}
}

// transcribe describes a cell, if there is a transcript. No two servers choose the same time, so theirs show as -1.
func transcribe(transcript *bytes.Buffer, key []byte, family string, qualifier []byte, micros int64, value []byte) {
	if transcript == nil {
		return
	}
	if micros > lastWriteMicros {
		micros = -1
	}
	fmt.Fprintf(transcript, "%q %s:%q @%d %q\n", key, family, qualifier, micros, value)
}

// chunkMerger turns chunks into cells. Servers differ in which fields they repeat and where they split a value,
// so only the merged cells can be compared.
type chunkMerger struct {
	tally
	transcript            *bytes.Buffer
	key, qualifier, value []byte
	family                string
	timestampMicros       int64
	midCell               bool
}

func (m *chunkMerger) add(chunk *pb.ReadRowsResponse_CellChunk) error {
	if chunk.GetResetRow() {
		return fmt.Errorf("the server reset row %q, which nothing was writing", m.key)
	}
	if len(chunk.RowKey) > 0 {
		m.key = chunk.RowKey
	}
	if chunk.FamilyName != nil {
		m.family = chunk.FamilyName.Value
	}
	if chunk.Qualifier != nil {
		m.qualifier = chunk.Qualifier.Value
	}
	if !m.midCell {
		m.timestampMicros, m.value = chunk.TimestampMicros, m.value[:0]
	}
	m.value = append(m.value, chunk.Value...)
	if m.midCell = chunk.ValueSize > 0; m.midCell {
		return nil
	}
	m.cells++
	transcribe(m.transcript, m.key, m.family, m.qualifier, m.timestampMicros, m.value)
	if chunk.GetCommitRow() {
		m.rows++
		m.key = nil
	}
	return nil
}
