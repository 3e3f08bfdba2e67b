package main

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
)

// Queries of the 22 shapes of TPC-H, on data with its proportions and value ranges. The job's rows are the orders, so
// 15,000 are a scale factor of 0.01. Each query is in the SQL that GoogleSQL and PostgreSQL have in common.

var (
	//go:embed tpch_schema.sql
	tpchSchema string
	//go:embed tpch_queries.sql
	tpchQueries string
)

const (
	regions, nations = 5, 25
	suppliersPerPart = 4
	// Days are counted from the start of 1992.
	lastOrderDay, today = 2405, 1263
)

// planTPCH takes the steps "load", or a query's number.
func planTPCH(conn *grpc.ClientConn, j job, step string) (int, caller, error) {
	server, err := openSuiteServer(conn, j)
	if err != nil {
		return 0, nil, err
	}
	if step == "load" {
		return loading(server, tpchSchema, func(l *loader) { fillTPCH(l, int64(j.data.rows)) })
	}
	queries := statementsIn(tpchQueries)
	number, err := strconv.Atoi(step)
	if err != nil || number < 1 || number > len(queries) {
		return 0, nil, fmt.Errorf("no query is numbered %q", step)
	}
	return j.calls, func(ctx context.Context, _ int, transcript *bytes.Buffer) (tally, error) {
		return tally{rows: 1}, server.query(ctx, queries[number-1], nil, func(values func() []any) {
			if transcript != nil {
				fmt.Fprintln(transcript, comparably(values())...)
			}
		})
	}, nil
}

// comparably writes dates as Spanner does, and numbers to the nine places that it keeps.
func comparably(row []any) []any {
	for index, value := range row {
		if date, isDate := value.(time.Time); isDate {
			row[index] = date.Format(time.DateOnly)
		} else if number, isNumber := new(big.Rat).SetString(fmt.Sprint(value)); isNumber {
			row[index] = number.FloatString(9)
		}
	}
	return row
}

func fillTPCH(l *loader, orders int64) {
	r := newRandom(0)
	suppliers, customers, parts := max(orders/150, nations), orders/10, orders*2/15
	remark := func(words int64) string { return r.words(r.between(words/2, words*3/2)) }
	contact := func(kind string, id, nation int64) []any {
		phone := fmt.Sprintf("%d-%d-%d", 10+nation, r.between(100, 999), r.between(1_000_000, 9_999_999))
		return []any{id, fmt.Sprintf("%s %09d", kind, id), r.text(10, 40), nation, phone, decimal(r.between(-99_999, 999_999))}
	}
	listCents := func(part int64) int64 { return 90_000 + part/10%20_001 + 100*(part%1000) }
	supplierOf := func(part, nth int64) int64 {
		return (part+nth*(suppliers/suppliersPerPart-part/suppliers%(suppliers/8)))%suppliers + 1
	}

	for id := range int64(regions) {
		l.add("region", id, fmt.Sprint("region ", id), remark(12))
	}
	for id := range int64(nations) {
		l.add("nation", id, fmt.Sprint("nation ", id), id%regions, remark(12))
	}
	for id := int64(1); id <= suppliers; id++ {
		l.add("supplier", append(contact("supplier", id, id%nations), remark(10))...)
	}
	for id := int64(1); id <= customers; id++ {
		l.add("customer", append(contact("customer", id, r.Int64N(nations)), r.label("segment", 5), remark(12))...)
	}
	for id := int64(1); id <= parts; id++ {
		maker := r.between(1, 5)
		kind := r.oneOfEach("budget heavy light offer plain prime", "cast drawn forged milled rolled", "brass iron lead tin zinc")
		container := r.oneOfEach("tiny small medium large huge", "bag box can crate drum jar sack tin")
		l.add("part", id, r.words(5), fmt.Sprint("maker ", maker), fmt.Sprint("brand ", 10*maker+r.between(1, 5)), kind,
			r.between(1, 50), container, decimal(listCents(id)), remark(2))
		for nth := range int64(suppliersPerPart) {
			l.add("partsupp", id, supplierOf(id, nth), r.between(1, 9999), decimal(r.between(100, 100_000)), remark(20))
		}
	}
	for id := int64(1); id <= orders; id++ {
		placed, totalCents, shippedLines := r.between(0, lastOrderDay), int64(0), 0
		lines := make([][]any, r.between(1, 7))
		for index := range lines {
			part, quantity, discount, tax := r.between(1, parts), r.between(1, 50), r.between(0, 10), r.between(0, 8)
			cents, shipped := quantity*listCents(part), placed+r.between(1, 121)
			received, returned, status := shipped+r.between(1, 30), "N", "O"
			if received <= today {
				returned = r.oneOfEach("A R")
			}
			if shipped <= today {
				status = "F"
				shippedLines++
			}
			totalCents += cents * (100 - discount) * (100 + tax) / 10_000
			lines[index] = []any{id, int64(index + 1), part, supplierOf(part, r.Int64N(suppliersPerPart)), quantity,
				decimal(cents), decimal(discount), decimal(tax), returned, status, date(shipped),
				date(placed + r.between(30, 90)), date(received), r.label("handling", 4), r.label("carrier", 7), remark(4)}
		}
		status := "P"
		if shippedLines == 0 {
			status = "O"
		} else if shippedLines == len(lines) {
			status = "F"
		}
		// Every third customer never orders.
		customer := r.Int64N(customers/3)*3 + r.between(1, 2)
		l.add("orders", id, customer, status, decimal(totalCents), date(placed), r.label("priority", 5),
			r.label("clerk", 1000), int64(0), remark(8))
		for _, line := range lines {
			l.add("lineitem", line...)
		}
	}
}

func decimal(hundredths int64) string {
	return big.NewRat(hundredths, 100).FloatString(2)
}

func date(day int64) string {
	return time.Date(1992, time.January, 1+int(day), 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
}

func (r random) label(kind string, count int) string {
	return fmt.Sprint(kind, " ", r.IntN(count))
}

// words come from a vocabulary of 92.
func (r random) words(count int64) string {
	words := make([]string, count)
	for index := range words {
		words[index] = fmt.Sprintf("hue%02d", r.IntN(92))
	}
	return strings.Join(words, " ")
}

func (r random) oneOfEach(lists ...string) string {
	var chosen []string
	for _, list := range lists {
		words := strings.Fields(list)
		chosen = append(chosen, words[r.IntN(len(words))])
	}
	return strings.Join(chosen, " ")
}
