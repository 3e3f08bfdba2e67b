CREATE TABLE region (region_id INT64 NOT NULL, name STRING(MAX), remark STRING(MAX)) PRIMARY KEY (region_id);

CREATE TABLE nation (nation_id INT64 NOT NULL, name STRING(MAX), region_id INT64, remark STRING(MAX))
PRIMARY KEY (nation_id);

CREATE TABLE supplier (
  supplier_id INT64 NOT NULL, name STRING(MAX), address STRING(MAX), nation_id INT64, phone STRING(MAX),
  balance NUMERIC, remark STRING(MAX)
) PRIMARY KEY (supplier_id);

CREATE TABLE customer (
  customer_id INT64 NOT NULL, name STRING(MAX), address STRING(MAX), nation_id INT64, phone STRING(MAX),
  balance NUMERIC, segment STRING(MAX), remark STRING(MAX)
) PRIMARY KEY (customer_id);

CREATE TABLE part (
  part_id INT64 NOT NULL, name STRING(MAX), maker STRING(MAX), brand STRING(MAX), kind STRING(MAX), size INT64,
  container STRING(MAX), list_price NUMERIC, remark STRING(MAX)
) PRIMARY KEY (part_id);

CREATE TABLE partsupp (
  part_id INT64 NOT NULL, supplier_id INT64 NOT NULL, available INT64, unit_cost NUMERIC, remark STRING(MAX)
) PRIMARY KEY (part_id, supplier_id), INTERLEAVE IN PARENT part;

CREATE TABLE orders (
  order_id INT64 NOT NULL, customer_id INT64, status STRING(MAX), total NUMERIC, placed DATE, priority STRING(MAX),
  clerk STRING(MAX), ship_priority INT64, remark STRING(MAX)
) PRIMARY KEY (order_id);

CREATE TABLE lineitem (
  order_id INT64 NOT NULL, line INT64 NOT NULL, part_id INT64, supplier_id INT64, quantity INT64, price NUMERIC,
  discount NUMERIC, tax NUMERIC, returned STRING(MAX), status STRING(MAX), shipped DATE, promised DATE, received DATE,
  handling STRING(MAX), carrier STRING(MAX), remark STRING(MAX)
) PRIMARY KEY (order_id, line), INTERLEAVE IN PARENT orders;

CREATE INDEX partsupp_by_supplier ON partsupp (supplier_id);

CREATE INDEX orders_by_customer ON orders (customer_id);

CREATE INDEX lineitem_by_part ON lineitem (part_id, supplier_id);
