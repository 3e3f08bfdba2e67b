import com.google.cloud.NoCredentials;
import com.google.cloud.bigtable.data.v2.BigtableDataClient;
import com.google.cloud.bigtable.data.v2.BigtableDataSettings;
import com.google.cloud.bigtable.data.v2.models.BulkMutation;
import com.google.cloud.bigtable.data.v2.models.RowMutation;
import com.google.cloud.bigtable.data.v2.models.TableId;
import com.google.cloud.spanner.DatabaseId;
import com.google.cloud.spanner.Key;
import com.google.cloud.spanner.Mutation;
import com.google.cloud.spanner.ReadContext;
import com.google.cloud.spanner.SpannerOptions;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executors;
import java.util.function.IntToLongFunction;
import java.util.zip.CRC32;

/** Makes one kind of call through Google's Java clients. See ../parts/clients.py for its arguments. */
public class Official {
  static final int BATCH_ROWS = 1000;

  static String key(int row) {
    return "user%016x".formatted(row);
  }

  static com.google.cloud.bigtable.data.v2.models.Mutation setting(int row, int cells) {
    var mutation = com.google.cloud.bigtable.data.v2.models.Mutation.create();
    for (int column = 0; column < cells; column++) {
      mutation.setCell("cf", "field" + column, 1000, "%032x".formatted(row));
    }
    return mutation;
  }

  static Map<String, IntToLongFunction> bigtableCalls(TableId table, int rows) throws Exception {
    var address = System.getenv("BIGTABLE_EMULATOR_HOST").split(":");
    var settings = BigtableDataSettings.newBuilderForEmulator(address[0], Integer.parseInt(address[1]));
    var client = BigtableDataClient.create(settings.setProjectId("bench").setInstanceId("bench").build());
    return Map.of(
        "point-read", index -> {
          long total = 0;
          for (var cell : client.readRow(table, key(index % rows)).getCells()) {
            var checksum = new CRC32();
            checksum.update(cell.getValue().toByteArray());
            total += checksum.getValue();
          }
          return total;
        },
        "mutate-row", index -> {
          client.mutateRow(RowMutation.create(table, key(rows + index), setting(rows + index, 1)));
          return 0;
        },
        "mutate-rows", index -> {
          var bulk = BulkMutation.create(table);
          for (int row = rows + index * BATCH_ROWS; bulk.getEntryCount() < BATCH_ROWS; row++) {
            bulk.add(key(row), setting(row, 10));
          }
          client.bulkMutateRows(bulk);
          return 0;
        });
  }

  static long balanceOf(ReadContext from, String table, int id) {
    return from.readRow(table, Key.of(id), List.of("balance")).getLong(0);
  }

  static Map<String, IntToLongFunction> spannerCalls(String table, int rows) {
    var options = SpannerOptions.newBuilder().setProjectId("bench").setCredentials(NoCredentials.getInstance());
    var spanner = options.setBuiltInMetricsEnabled(false).setEnableDirectAccess(false).build().getService();
    var client = spanner.getDatabaseClient(DatabaseId.of("bench", "bench", "bench"));
    return Map.of(
        "point-read", index -> balanceOf(client.singleUse(), table, index % rows),
        "transaction", index -> client.readWriteTransaction().run(transaction -> {
          long balance = balanceOf(transaction, table, index % rows);
          transaction.buffer(
              Mutation.newUpdateBuilder(table).set("id").to(index % rows).set("balance").to(balance + 1).build());
          return 0L;
        }),
        "insert", index -> {
          var mutations = new ArrayList<Mutation>();
          for (int id = rows + index * BATCH_ROWS; mutations.size() < BATCH_ROWS; id++) {
            var row = Mutation.newInsertBuilder(table).set("id").to(id).set("balance").to(id);
            mutations.add(row.set("email").to("%016x@example.com".formatted(id)).build());
          }
          client.write(mutations);
          return 0;
        });
  }

  public static void main(String[] arguments) throws Exception {
    String api = arguments[0], operation = arguments[1], table = arguments[2];
    int rows = Integer.parseInt(arguments[3]), calls = Integer.parseInt(arguments[4]);
    var all = api.equals("bigtable") ? bigtableCalls(TableId.of(table), rows) : spannerCalls(table, rows);

    var tasks = new ArrayList<Callable<Long>>();
    while (tasks.size() < calls) {
      int index = tasks.size();
      tasks.add(() -> all.get(operation).applyAsLong(index));
    }
    long total = 0;
    int status = 1;
    try {
      for (var outcome : Executors.newFixedThreadPool(Integer.parseInt(arguments[5])).invokeAll(tasks)) {
        total += outcome.get();
      }
      System.out.println(total);
      status = 0;
    } catch (ExecutionException failure) {
      failure.printStackTrace();
    }
    System.exit(status); // The clients' threads would otherwise keep the process alive.
  }
}
