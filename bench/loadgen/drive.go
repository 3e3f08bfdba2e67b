package main

import (
	"bytes"
	"context"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const callDeadline = 10 * time.Minute

// tally counts what a call wrote or read.
type tally struct{ rows, cells int }

// caller makes the index-th call of a job. If transcript is not nil, it describes there every cell that it reads.
type caller func(ctx context.Context, index int, transcript *bytes.Buffer) (tally, error)

type measurement struct {
	Calls      int     `json:"calls"`
	Rows       int     `json:"rows"`
	Cells      int     `json:"cells"`
	Seconds    float64 `json:"seconds"`
	P50Seconds float64 `json:"p50_seconds"`
	P99Seconds float64 `json:"p99_seconds"`
	MaxSeconds float64 `json:"max_seconds"`
}

func (m *measurement) setPercentiles(times []time.Duration) {
	slices.Sort(times)
	m.P50Seconds = times[len(times)/2].Seconds()
	m.P99Seconds = times[len(times)*99/100].Seconds()
	m.MaxSeconds = times[len(times)-1].Seconds()
}

// drive makes the calls in a closed loop: each worker starts its next call when its last one ends.
// With a rate the loop is open: a call is timed from when it was due, so a stall counts against every call that it delays.
// The first error ends the job. The transcript is in order of index, whatever order the calls ended in.
func drive(calls int, j job, call caller) (measurement, error) {
	tallies := make([]tally, calls)
	latencies := make([]time.Duration, calls)
	transcripts := make([][]byte, calls)
	jobCtx, fail := context.WithCancelCause(context.Background())
	defer fail(nil)

	var next atomic.Int64
	var workers sync.WaitGroup
	start := time.Now()
	for range j.concurrency {
		workers.Go(func() {
			for j.seconds == 0 || time.Since(start).Seconds() < j.seconds {
				index := int(next.Add(1) - 1)
				if index >= calls {
					return
				}
				var transcript *bytes.Buffer
				if j.transcript != "" {
					transcript = new(bytes.Buffer)
				}
				ctx, cancel := context.WithTimeout(jobCtx, callDeadline)
				callStart := time.Now()
				if j.rate > 0 {
					callStart = start.Add(time.Duration(index) * time.Second / time.Duration(j.rate))
					time.Sleep(time.Until(callStart))
				}
				counted, err := call(ctx, index, transcript)
				tallies[index], latencies[index] = counted, time.Since(callStart)
				cancel()
				if err != nil {
					fail(err)
					return
				}
				if transcript != nil {
					transcripts[index] = transcript.Bytes()
				}
			}
		})
	}
	workers.Wait()
	calls = min(calls, int(next.Load()))
	measured := measurement{Calls: calls, Seconds: time.Since(start).Seconds()}
	if err := context.Cause(jobCtx); err != nil {
		return measured, err
	}

	for _, counted := range tallies {
		measured.Rows += counted.rows
		measured.Cells += counted.cells
	}
	measured.setPercentiles(latencies[:calls])
	if j.transcript == "" {
		return measured, nil
	}
	return measured, os.WriteFile(j.transcript, slices.Concat(transcripts...), 0o644)
}
