CREATE TABLE items (item INT64 NOT NULL, image INT64, name STRING(MAX), price INT64, data STRING(MAX))
PRIMARY KEY (item);

CREATE TABLE warehouses (w INT64 NOT NULL, name STRING(MAX), address STRING(MAX), tax INT64, takings INT64)
PRIMARY KEY (w);

CREATE TABLE stock (
  w INT64 NOT NULL, item INT64 NOT NULL, quantity INT64, sold INT64, sales INT64, remote_sales INT64,
  labels STRING(MAX), data STRING(MAX)
) PRIMARY KEY (w, item), INTERLEAVE IN PARENT warehouses;

CREATE TABLE districts (
  w INT64 NOT NULL, d INT64 NOT NULL, name STRING(MAX), address STRING(MAX), tax INT64, takings INT64, next_order INT64
) PRIMARY KEY (w, d), INTERLEAVE IN PARENT warehouses;

CREATE TABLE customers (
  w INT64 NOT NULL, d INT64 NOT NULL, c INT64 NOT NULL, first_name STRING(MAX), last_name STRING(MAX),
  address STRING(MAX), since TIMESTAMP, credit STRING(MAX), discount INT64, balance INT64, paid INT64, payments INT64,
  deliveries INT64, data STRING(MAX)
) PRIMARY KEY (w, d, c), INTERLEAVE IN PARENT districts;

CREATE TABLE history (
  w INT64 NOT NULL, d INT64 NOT NULL, c INT64 NOT NULL, payment INT64 NOT NULL, paid_w INT64, paid_d INT64,
  made TIMESTAMP, amount INT64, data STRING(MAX)
) PRIMARY KEY (w, d, c, payment), INTERLEAVE IN PARENT customers;

CREATE TABLE all_orders (
  w INT64 NOT NULL, d INT64 NOT NULL, o INT64 NOT NULL, c INT64, entered TIMESTAMP, carrier INT64, line_count INT64,
  all_local INT64
) PRIMARY KEY (w, d, o), INTERLEAVE IN PARENT districts;

CREATE TABLE new_orders (w INT64 NOT NULL, d INT64 NOT NULL, o INT64 NOT NULL)
PRIMARY KEY (w, d, o), INTERLEAVE IN PARENT all_orders;

CREATE TABLE order_lines (
  w INT64 NOT NULL, d INT64 NOT NULL, o INT64 NOT NULL, line INT64 NOT NULL, item INT64, supply_w INT64,
  delivered TIMESTAMP, quantity INT64, amount INT64, label STRING(MAX)
) PRIMARY KEY (w, d, o, line), INTERLEAVE IN PARENT all_orders;

CREATE INDEX customers_by_name ON customers (w, d, last_name, first_name);

CREATE INDEX all_orders_by_customer ON all_orders (w, d, c, o);
