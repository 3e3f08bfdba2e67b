package main

import (
	"encoding/binary"
	"encoding/hex"
	"strconv"
)

const (
	family    = "cf"
	sumFamily = "sum"
	// The timestamps that a job sets lie between these, which is before any that a server chooses.
	firstWriteMicros = 1_700_000_000_000_000
	lastWriteMicros  = 1_701_000_000_000_000
	// A prime, so that stepping by it visits every column of a row, far from the one before.
	columnStride = 7919
)

// dataset computes any row from its number, so no job holds the data in memory.
type dataset struct {
	firstRow, rows, cells, version int
	sequential                     bool
}

// key is "user" and 16 hex digits: the row's number, scrambled unless keys are sequential.
func (d dataset) key(row int) []byte {
	number := uint64(d.firstRow + row)
	if !d.sequential {
		number = scramble(number)
	}
	return appendHex(append(make([]byte, 0, 20), "user"...), number)
}

// value is 32 hex digits, different for each row, column and version.
func (d dataset) value(row, column int) []byte {
	seed := scramble(uint64((d.version*d.rows+row)*d.cells + column))
	return appendHex(appendHex(make([]byte, 0, 32), scramble(seed)), scramble(^seed))
}

func (d dataset) timestampMicros() int64 {
	return firstWriteMicros + int64(d.version)*1_000_000
}

// pick is the row that the index-th point read asks for: uniform, with repeats.
func (d dataset) pick(index int) int {
	return int(scramble(^uint64(index)) % uint64(d.rows))
}

// place is the column that the index-th call changes. None comes twice until all have come once.
func (d dataset) place(index int) (row, column int) {
	row = index % d.rows
	return row, (row + index/d.rows*columnStride) % d.cells
}

func qualifier(column int) []byte {
	return strconv.AppendInt([]byte("field"), int64(column), 10)
}

// scramble is SplitMix64's output function. It is one-to-one, so scrambled keys never collide.
func scramble(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func appendHex(text []byte, number uint64) []byte {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], number)
	return hex.AppendEncode(text, raw[:])
}
