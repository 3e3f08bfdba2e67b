package main

import (
	"context"
	"slices"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
)

// ycsbBigtable has a column for each field. A write adds a version, and a read asks for the latest.
type ycsbBigtable struct{ *table }

var latestCell = &pb.RowFilter{Filter: &pb.RowFilter_CellsPerColumnLimitFilter{CellsPerColumnLimitFilter: 1}}

func (t ycsbBigtable) create(ctx context.Context) error {
	oneVersion := &adminpb.ColumnFamily{GcRule: &adminpb.GcRule{Rule: &adminpb.GcRule_MaxNumVersions{MaxNumVersions: 1}}}
	_, err := t.admin.CreateTable(ctx, &adminpb.CreateTableRequest{
		Parent:  t.instance,
		TableId: t.job.table,
		Table:   &adminpb.Table{ColumnFamilies: map[string]*adminpb.ColumnFamily{family: oneVersion}},
	})
	return err
}

func (t ycsbBigtable) read(ctx context.Context, key string, count int, isScan bool) ([]record, error) {
	rows := &pb.RowSet{RowKeys: [][]byte{[]byte(key)}}
	if isScan {
		rows = &pb.RowSet{RowRanges: []*pb.RowRange{{StartKey: &pb.RowRange_StartKeyClosed{StartKeyClosed: []byte(key)}}}}
	}
	request := &pb.ReadRowsRequest{TableName: t.name, Rows: rows, RowsLimit: int64(count), Filter: latestCell}
	stream, err := t.client.ReadRows(ctx, request)
	if err != nil {
		return nil, err
	}
	var records []record
	var merger chunkMerger
	err = receive(stream, func(response *pb.ReadRowsResponse) error {
		for _, chunk := range response.Chunks {
			if len(records) == merger.rows {
				records = append(records, make(record, ycsbFields))
			}
			if err := merger.add(chunk); err != nil {
				return err
			}
			records[len(records)-1][string(merger.qualifier)] = slices.Clone(merger.value)
		}
		return nil
	})
	return records, err
}

func (t ycsbBigtable) write(ctx context.Context, keys []string, records []record, _ bool) error {
	entries := make([]*pb.MutateRowsRequest_Entry, len(keys))
	for index, key := range keys {
		entries[index] = &pb.MutateRowsRequest_Entry{RowKey: []byte(key)}
		for field, value := range records[index] {
			cell := &pb.Mutation_SetCell{FamilyName: family, ColumnQualifier: []byte(field), TimestampMicros: -1, Value: value}
			entries[index].Mutations = append(entries[index].Mutations, &pb.Mutation{Mutation: &pb.Mutation_SetCell_{SetCell: cell}})
		}
	}
	if len(entries) == 1 {
		request := &pb.MutateRowRequest{TableName: t.name, RowKey: entries[0].RowKey, Mutations: entries[0].Mutations}
		_, err := t.client.MutateRow(ctx, request)
		return err
	}
	// An entry that fails shows when the tables are compared.
	stream, err := t.client.MutateRows(ctx, &pb.MutateRowsRequest{TableName: t.name, Entries: entries})
	if err != nil {
		return err
	}
	return receive(stream, func(*pb.MutateRowsResponse) error { return nil })
}
