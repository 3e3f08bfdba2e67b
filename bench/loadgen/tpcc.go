package main

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
)

// The five transactions of TPC-C in its mix, with no pauses for keying or thought. The job's rows are the items, of
// which the standard has 100,000; the customers and orders shrink with them. Money is in cents, and rates are in
// hundredths of a percent. Every server gets the same statements, one call each.

var (
	//go:embed tpcc_schema.sql
	tpccSchema string
	//go:embed tpcc_checks.sql
	tpccChecks string

	warehouses = flag.Int64("warehouses", 1, "how many the TPC-C-shaped workload has")

	errUnknownItem = errors.New("no such item")
	opening        = time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC)
)

const (
	districts         = 10
	labelLength       = 24
	firstPaymentCents = 1000
)

// shop has the sizes of the data.
type shop struct {
	warehouses, items, customers, lastNames int64
	terminals                               int
}

// planTPCC takes the steps "load", "mix" and "check". The job's version picks other transactions for the mix.
func planTPCC(conn *grpc.ClientConn, j job, step string) (int, caller, error) {
	server, err := openSuiteServer(conn, j)
	if err != nil {
		return 0, nil, err
	}
	items := int64(j.data.rows)
	s := shop{*warehouses, items, items * 3 / 100, items / 100, j.concurrency}
	switch step {
	case "load":
		return loading(server, tpccSchema, s.fill)
	case "check":
		checks := statementsIn(tpccChecks)
		return len(checks), func(ctx context.Context, index int, _ *bytes.Buffer) (tally, error) {
			var breach error
			err := server.query(ctx, checks[index], nil, func(values func() []any) {
				breach = fmt.Errorf("%v breaks this condition:\n%s", values(), checks[index])
			})
			return tally{}, cmp.Or(err, breach)
		}, nil
	case "mix":
		// Each call in flight is a terminal, and has a home warehouse.
		homes := make(chan int64, j.concurrency)
		for number := range int64(j.concurrency) {
			homes <- number%s.warehouses + 1
		}
		return j.calls, func(ctx context.Context, index int, transcript *bytes.Buffer) (tally, error) {
			home := <-homes
			defer func() { homes <- home }()
			return tally{rows: 1}, s.serve(ctx, server, home, j.data.version<<32+index, transcript)
		}, nil
	}
	return 0, nil, fmt.Errorf("unknown step %q", step)
}

func (s shop) fill(l *loader) {
	r := newRandom(0)
	for item := int64(1); item <= s.items; item++ {
		l.add("items", item, r.between(1, 10_000), r.text(14, 24), r.between(100, 10_000), r.text(26, 50))
	}
	for w := int64(1); w <= s.warehouses; w++ {
		l.add("warehouses", w, r.text(6, 10), r.text(41, 71), r.between(0, 2000), districts*s.customers*firstPaymentCents)
		for item := int64(1); item <= s.items; item++ {
			labels := r.text(districts*labelLength, districts*labelLength)
			l.add("stock", w, item, r.between(10, 100), int64(0), int64(0), int64(0), labels, r.text(26, 50))
		}
		for d := int64(1); d <= districts; d++ {
			s.fillDistrict(l, r, w, d)
		}
	}
}

func (s shop) fillDistrict(l *loader, r random, w, d int64) {
	l.add("districts", w, d, r.text(6, 10), r.text(41, 71), r.between(0, 2000), s.customers*firstPaymentCents, s.customers+1)
	for c := int64(1); c <= s.customers; c++ {
		name, credit, paid := c, "good", int64(firstPaymentCents)
		if c > s.lastNames {
			name = r.skewed(s.lastNames, 4)
		}
		if r.IntN(10) == 0 {
			credit = "bad"
		}
		l.add("customers", w, d, c, r.text(8, 16), lastName(name), r.text(57, 87), opening, credit, r.between(0, 5000),
			-paid, paid, int64(1), int64(0), r.text(300, 500))
		l.add("history", w, d, c, int64(1), w, d, opening, paid, r.text(12, 24))
	}
	for index, customer := range r.Perm(int(s.customers)) {
		o, lines := int64(index+1), r.between(5, 15)
		isNew := o > s.customers*7/10
		var carrier, delivered any
		if !isNew {
			carrier, delivered = r.between(1, 10), opening
		}
		l.add("all_orders", w, d, o, int64(customer+1), opening, carrier, lines, int64(1))
		if isNew {
			l.add("new_orders", w, d, o)
		}
		for line := int64(1); line <= lines; line++ {
			var amount int64
			if isNew {
				amount = r.between(1, 999_999)
			}
			l.add("order_lines", w, d, o, line, r.between(1, s.items), w, delivered, int64(5), amount, r.text(labelLength, labelLength))
		}
	}
}

func lastName(number int64) string {
	return fmt.Sprintf("surname %04d", number)
}

// skewed is the standard's non-uniform draw from 1 to count, whose mask covers about one part in so many of them.
func (r random) skewed(count, parts int64) int64 {
	mask := int64(1)
	for mask*parts*3 < count*2 {
		mask = mask*2 + 1
	}
	return (r.between(0, mask)|r.between(1, count))%count + 1
}

// terminal runs one attempt at a transaction. After an error it runs no more statements, and its rows read as zeros.
type terminal struct {
	shop
	random
	w, d       int64
	now        time.Time
	statement  statementFunc
	transcript *bytes.Buffer
	err        error
}

type row []any

func (r row) text(at int) string {
	if r == nil {
		return ""
	}
	if moment, isTime := r[at].(time.Time); isTime {
		return moment.UTC().Format(time.RFC3339)
	}
	return fmt.Sprint(r[at])
}

func (r row) number(at int) int64 {
	number, _ := strconv.ParseInt(r.text(at), 10, 64)
	return number
}

func (s shop) serve(ctx context.Context, server suiteServer, home int64, seed int, transcript *bytes.Buffer) error {
	body, isReadOnly := (*terminal).newOrder, false
	// Any hundred in a row have the exact mix.
	switch share := seed * 37 % 100; {
	case share < 43:
		body = (*terminal).payment
	case share < 47:
		body, isReadOnly = (*terminal).orderStatus, true
	case share < 51:
		body = (*terminal).delivery
	case share < 55:
		body, isReadOnly = (*terminal).stockLevel, true
	}
	err := server.transact(ctx, isReadOnly, func(statement statementFunc) error {
		r, now := newRandom(uint64(seed)), opening.Add(time.Duration(uint32(seed))*time.Second)
		t := &terminal{s, r, home, r.between(1, districts), now, statement, transcript, nil}
		body(t)
		return t.err
	})
	if err == errUnknownItem {
		return nil
	}
	return err
}

func (t *terminal) run(sql string, arguments ...any) [][]any {
	if t.err != nil {
		return nil
	}
	if t.terminals == 1 {
		// It contends with no other, and Google's emulator lacks the clause.
		sql = strings.TrimSuffix(sql, " FOR UPDATE")
	}
	var rows [][]any
	rows, t.err = t.statement(sql, arguments...)
	if t.transcript != nil {
		for _, values := range rows {
			for at := range values {
				fmt.Fprintf(t.transcript, "%q ", row(values).text(at))
			}
			fmt.Fprintln(t.transcript)
		}
	}
	return rows
}

func (t *terminal) one(sql string, arguments ...any) row {
	rows := t.run(sql, arguments...)
	if len(rows) != 1 {
		t.err = cmp.Or(t.err, fmt.Errorf("%d rows for %v in %s", len(rows), arguments, sql))
		return nil
	}
	return rows[0]
}

// warehouse is the home one, but for so many times in a hundred.
func (t *terminal) warehouse(remotePercent int) int64 {
	if t.warehouses == 1 || t.IntN(100) >= remotePercent {
		return t.w
	}
	return (t.w+t.Int64N(t.warehouses-1))%t.warehouses + 1
}

// customer is picked by number, or else is the middle one of those with some last name.
func (t *terminal) customer(w, d int64) int64 {
	if t.IntN(100) < 40 {
		return t.skewed(t.customers, 3)
	}
	name := lastName(t.skewed(t.lastNames, 4))
	named := t.run("SELECT c FROM customers WHERE w = @p1 AND d = @p2 AND last_name = @p3 ORDER BY first_name", w, d, name)
	if len(named) == 0 {
		t.err = cmp.Or(t.err, fmt.Errorf("no customer is called %s", name))
		return 0
	}
	return row(named[(len(named)-1)/2]).number(0)
}

func (t *terminal) newOrder() {
	type orderLine struct{ w, item int64 }
	c, lines, allLocal := t.skewed(t.customers, 3), make([]orderLine, t.between(5, 15)), int64(1)
	for index := range lines {
		if lines[index] = (orderLine{t.warehouse(1), t.skewed(t.items, 12)}); lines[index].w != t.w {
			allLocal = 0
		}
	}
	// Locks are taken in one order, since a deadlock would cost PostgreSQL a second.
	slices.SortFunc(lines, func(a, b orderLine) int { return cmp.Or(cmp.Compare(a.w, b.w), cmp.Compare(a.item, b.item)) })
	if t.IntN(100) == 0 {
		lines[len(lines)-1].item = t.items + 1
	}
	t.one("SELECT h.tax, discount, last_name, credit FROM warehouses h JOIN customers USING (w) "+
		"WHERE w = @p1 AND d = @p2 AND c = @p3", t.w, t.d, c)
	o := t.one("SELECT next_order, tax FROM districts WHERE w = @p1 AND d = @p2 FOR UPDATE", t.w, t.d).number(0)
	t.run("UPDATE districts SET next_order = next_order + 1 WHERE w = @p1 AND d = @p2", t.w, t.d)
	t.run("INSERT INTO all_orders (w, d, o, c, entered, line_count, all_local) VALUES (@p1, @p2, @p3, @p4, @p5, @p6, @p7)",
		t.w, t.d, o, c, t.now, int64(len(lines)), allLocal)
	t.run("INSERT INTO new_orders (w, d, o) VALUES (@p1, @p2, @p3)", t.w, t.d, o)
	for index, line := range lines {
		item := t.run("SELECT price, name, data FROM items WHERE item = @p1", line.item)
		if len(item) == 0 {
			t.err = cmp.Or(t.err, errUnknownItem)
			return
		}
		stock := t.one("SELECT quantity, labels, data FROM stock WHERE w = @p1 AND item = @p2 FOR UPDATE", line.w, line.item)
		if stock == nil {
			return
		}
		quantity, remote := t.between(1, 10), int64(0)
		left := stock.number(0) - quantity
		if left < 10 {
			left += 91
		}
		if line.w != t.w {
			remote = 1
		}
		t.run("UPDATE stock SET quantity = @p3, sold = sold + @p4, sales = sales + 1, remote_sales = remote_sales + @p5 "+
			"WHERE w = @p1 AND item = @p2", line.w, line.item, left, quantity, remote)
		t.run("INSERT INTO order_lines (w, d, o, line, item, supply_w, quantity, amount, label) "+
			"VALUES (@p1, @p2, @p3, @p4, @p5, @p6, @p7, @p8, @p9)", t.w, t.d, o, int64(index+1), line.item, line.w,
			quantity, quantity*row(item[0]).number(0), stock.text(1)[(t.d-1)*labelLength:][:labelLength])
	}
}

func (t *terminal) payment() {
	amount, w, d := t.between(100, 500_000), t.warehouse(15), t.d
	if w != t.w {
		d = t.between(1, districts)
	}
	t.run("UPDATE warehouses SET takings = takings + @p2 WHERE w = @p1", t.w, amount)
	warehouse := t.one("SELECT name, address FROM warehouses WHERE w = @p1", t.w)
	t.run("UPDATE districts SET takings = takings + @p3 WHERE w = @p1 AND d = @p2", t.w, t.d, amount)
	district := t.one("SELECT name, address FROM districts WHERE w = @p1 AND d = @p2", t.w, t.d)
	c := t.customer(w, d)
	const theCustomer = " WHERE w = @p1 AND d = @p2 AND c = @p3"
	customer := t.one("SELECT payments, credit, first_name, last_name, address, since, discount, balance FROM customers"+
		theCustomer+" FOR UPDATE", w, d, c)
	const pay = "UPDATE customers SET balance = balance - @p4, paid = paid + @p4, payments = payments + 1"
	if customer.text(1) == "bad" {
		t.run(pay+", data = SUBSTR(@p5 || data, 1, 500)"+theCustomer, w, d, c, amount, fmt.Sprintln(c, d, w, t.d, t.w, amount))
	} else {
		t.run(pay+theCustomer, w, d, c, amount)
	}
	t.run("INSERT INTO history (w, d, c, payment, paid_w, paid_d, made, amount, data) "+
		"VALUES (@p1, @p2, @p3, @p4, @p5, @p6, @p7, @p8, @p9)",
		w, d, c, customer.number(0)+1, t.w, t.d, t.now, amount, warehouse.text(0)+"    "+district.text(0))
}

func (t *terminal) orderStatus() {
	c := t.customer(t.w, t.d)
	t.one("SELECT first_name, last_name, balance FROM customers WHERE w = @p1 AND d = @p2 AND c = @p3", t.w, t.d, c)
	order := t.one("SELECT o, entered, carrier FROM all_orders WHERE w = @p1 AND d = @p2 AND c = @p3 ORDER BY o DESC LIMIT 1",
		t.w, t.d, c)
	t.run("SELECT item, supply_w, quantity, amount, delivered FROM order_lines WHERE w = @p1 AND d = @p2 AND o = @p3 "+
		"ORDER BY line", t.w, t.d, order.number(0))
}

func (t *terminal) delivery() {
	const theOrder = " WHERE w = @p1 AND d = @p2 AND o = @p3"
	carrier := t.between(1, 10)
	for d := int64(1); d <= districts; d++ {
		oldest := t.run("SELECT o FROM new_orders WHERE w = @p1 AND d = @p2 ORDER BY o LIMIT 1 FOR UPDATE", t.w, d)
		if len(oldest) == 0 {
			continue
		}
		o := row(oldest[0]).number(0)
		t.run("DELETE FROM new_orders"+theOrder, t.w, d, o)
		c := t.one("SELECT c FROM all_orders"+theOrder, t.w, d, o).number(0)
		t.run("UPDATE all_orders SET carrier = @p4"+theOrder, t.w, d, o, carrier)
		t.run("UPDATE order_lines SET delivered = @p4"+theOrder, t.w, d, o, t.now)
		owed := t.one("SELECT CAST(SUM(amount) AS INT64) FROM order_lines"+theOrder, t.w, d, o).number(0)
		t.run("UPDATE customers SET balance = balance + @p4, deliveries = deliveries + 1 WHERE w = @p1 AND d = @p2 AND c = @p3",
			t.w, d, c, owed)
	}
}

func (t *terminal) stockLevel() {
	next := t.one("SELECT next_order FROM districts WHERE w = @p1 AND d = @p2", t.w, t.d).number(0)
	t.one("SELECT COUNT(DISTINCT s.item) FROM order_lines l JOIN stock s ON s.w = l.w AND s.item = l.item "+
		"WHERE l.w = @p1 AND l.d = @p2 AND l.o < @p3 AND l.o >= @p3 - 20 AND s.quantity < @p4", t.w, t.d, next, t.between(10, 20))
}
