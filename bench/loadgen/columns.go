package main

import (
	"bytes"
	"context"
	"fmt"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
)

// Each call here changes the one column that dataset.place gives it.

func (t *table) setCell(ctx context.Context, index int, _ *bytes.Buffer) (tally, error) {
	row, column := t.data.place(index)
	return t.mutateOne(ctx, row, t.setting(row, column))
}

func (t *table) addToCell(ctx context.Context, index int, _ *bytes.Buffer) (tally, error) {
	row, column := t.data.place(index)
	return t.mutateOne(ctx, row, &pb.Mutation{Mutation: &pb.Mutation_AddToCell_{AddToCell: &pb.Mutation_AddToCell{
		FamilyName:      sumFamily,
		ColumnQualifier: &pb.Value{Kind: &pb.Value_RawValue{RawValue: qualifier(column)}},
		Timestamp:       &pb.Value{Kind: &pb.Value_RawTimestampMicros{RawTimestampMicros: firstWriteMicros}},
		Input:           &pb.Value{Kind: &pb.Value_IntValue{IntValue: int64(index)}},
	}}})
}

func (t *table) mutateOne(ctx context.Context, row int, mutation *pb.Mutation) (tally, error) {
	request := &pb.MutateRowRequest{TableName: t.name, RowKey: t.data.key(row), Mutations: []*pb.Mutation{mutation}}
	_, err := t.client.MutateRow(ctx, request)
	return tally{1, 1}, err
}

// checkAndMutate sets a column if it holds the value that it was loaded with. Every fourth call expects another.
func (t *table) checkAndMutate(ctx context.Context, index int, _ *bytes.Buffer) (tally, error) {
	row, column := t.data.place(index)
	loaded := t.data
	loaded.version = 0
	expected, shouldMatch := loaded.value(row, column), index%4 != 0
	if !shouldMatch {
		expected = []byte("stale")
	}
	holdsExpected := &pb.RowFilter{Filter: &pb.RowFilter_ValueRangeFilter{ValueRangeFilter: &pb.ValueRange{
		StartValue: &pb.ValueRange_StartValueClosed{StartValueClosed: expected},
		EndValue:   &pb.ValueRange_EndValueClosed{EndValueClosed: expected},
	}}}
	chain := &pb.RowFilter_Chain{Filters: []*pb.RowFilter{onlyColumn(column), holdsExpected}}
	response, err := t.client.CheckAndMutateRow(ctx, &pb.CheckAndMutateRowRequest{
		TableName:       t.name,
		RowKey:          t.data.key(row),
		PredicateFilter: &pb.RowFilter{Filter: &pb.RowFilter_Chain_{Chain: chain}},
		TrueMutations:   []*pb.Mutation{t.setting(row, column)},
	})
	if err == nil && response.PredicateMatched != shouldMatch {
		err = fmt.Errorf("call %d: predicate_matched is %t", index, response.PredicateMatched)
	}
	return tally{1, 1}, err
}

// readModifyWrite appends a byte to a column.
func (t *table) readModifyWrite(ctx context.Context, index int, transcript *bytes.Buffer) (tally, error) {
	row, column := t.data.place(index)
	response, err := t.client.ReadModifyWriteRow(ctx, &pb.ReadModifyWriteRowRequest{
		TableName: t.name,
		RowKey:    t.data.key(row),
		Rules: []*pb.ReadModifyWriteRule{{
			FamilyName:      family,
			ColumnQualifier: qualifier(column),
			Rule:            &pb.ReadModifyWriteRule_AppendValue{AppendValue: []byte("+")},
		}},
	})
	counted := tally{rows: 1}
	for _, written := range response.GetRow().GetFamilies() {
		for _, column := range written.Columns {
			for _, cell := range column.Cells {
				counted.cells++
				transcribe(transcript, response.Row.Key, written.Name, column.Qualifier, cell.TimestampMicros, cell.Value)
			}
		}
	}
	return counted, err
}
