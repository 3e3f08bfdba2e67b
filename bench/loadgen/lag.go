package main

import (
	"bytes"
	"context"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
)

const (
	replicatedID = "replicated"
	// The cluster that is written and the one that is read. Each has an app profile of its name.
	source, destination = "source", "destination"
	writesPerProbe      = 10
	probePause          = 500 * time.Microsecond
)

// measureLag writes rows to one cluster at a steady rate, and after every tenth asks the other until the row is there.
// The percentiles are of the time from a write's reply to that read's reply, so they overstate the lag by a read.
func measureLag(conn *grpc.ClientConn, j job) (measurement, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callDeadline)
	defer cancel()
	instances := adminpb.NewBigtableInstanceAdminClient(conn)
	t := newTable(conn, j, project+"/instances/"+replicatedID)
	if err := createTwoClusters(ctx, instances, t); err != nil {
		return measurement{}, err
	}

	lags := make([]time.Duration, (j.data.rows+writesPerProbe-1)/writesPerProbe)
	measured, err := drive(j.data.rows, j, func(ctx context.Context, row int, _ *bytes.Buffer) (tally, error) {
		_, err := t.client.MutateRow(ctx, &pb.MutateRowRequest{
			TableName: t.name, AppProfileId: source, RowKey: t.data.key(row), Mutations: t.mutations(row),
		})
		if err == nil && row%writesPerProbe == 0 {
			lags[row/writesPerProbe], err = t.awaitRow(ctx, row)
		}
		return tally{1, t.data.cells}, err
	})
	if err != nil {
		return measured, err
	}
	measured.setPercentiles(lags)
	_, err = instances.DeleteInstance(ctx, &adminpb.DeleteInstanceRequest{Name: t.instance})
	return measured, err
}

func (t *table) awaitRow(ctx context.Context, row int) (time.Duration, error) {
	rows := &pb.RowSet{RowKeys: [][]byte{t.data.key(row)}}
	for start := time.Now(); ; time.Sleep(probePause) {
		found, err := t.read(ctx, &pb.ReadRowsRequest{TableName: t.name, AppProfileId: destination, Rows: rows}, nil)
		if err != nil || found.cells == t.data.cells {
			return time.Since(start), err
		}
	}
}

func createTwoClusters(ctx context.Context, instances adminpb.BigtableInstanceAdminClient, t *table) error {
	clusters := map[string]*adminpb.Cluster{
		source:      {Location: project + "/locations/us-east4-a", ServeNodes: 1},
		destination: {Location: project + "/locations/europe-west1-b", ServeNodes: 1},
	}
	_, err := instances.CreateInstance(ctx, &adminpb.CreateInstanceRequest{
		Parent: project, InstanceId: replicatedID, Instance: &adminpb.Instance{DisplayName: replicatedID}, Clusters: clusters,
	})
	if err != nil {
		return err
	}
	for name := range clusters {
		routing := &adminpb.AppProfile_SingleClusterRouting{ClusterId: name}
		profile := &adminpb.AppProfile{RoutingPolicy: &adminpb.AppProfile_SingleClusterRouting_{SingleClusterRouting: routing}}
		request := &adminpb.CreateAppProfileRequest{Parent: t.instance, AppProfileId: name, AppProfile: profile}
		if _, err := instances.CreateAppProfile(ctx, request); err != nil {
			return err
		}
	}
	_, err = t.create(ctx, 0, nil)
	return err
}
