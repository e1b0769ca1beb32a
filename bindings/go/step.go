package kvsafe

// #include "bridge.h"
import "C"

// Row is one request in a step.
type Row struct {
	Lease         *Lease // Nil for a row of padding, which only PinStep takes.
	PositionCount int    // Those that must be readable already.
	TokenCount    int    // The step writes so many positions after those.
	PageCount     int    // The entries of each table that a kernel may use. Default: those needed.
}

func rawRows(c *call, rows []Row) *C.kvsafe_row {
	raw := make([]C.kvsafe_row, len(rows))
	for i, row := range rows {
		raw[i] = C.kvsafe_row{
			struct_size:    C.sizeof_kvsafe_row,
			position_count: u64("PositionCount", row.PositionCount),
			token_count:    u64("TokenCount", row.TokenCount),
			page_count:     u64("PageCount", row.PageCount),
		}
		if row.Lease != nil {
			raw[i].lease = row.Lease.h.use(c)
		}
	}
	return first(raw)
}

// Tables is what a step's kernels are given for one group.
type Tables struct {
	Pages      []uint32 // A table for each row.
	RowEntries int      // Entries from one table to the next.

	// Slots is where each token is written, row after row, as its page times PageTokens plus its
	// slot. It is nil if the kernels take that from the tables.
	Slots []int64
}

func rawTables(c *call, groups []Tables, rowCount int) *C.kvsafe_step_tables {
	raw := make([]C.kvsafe_step_tables, len(groups))
	for i, tables := range groups {
		stride := size("RowEntries", tables.RowEntries)
		if rowCount > 0 && len(tables.Pages)/rowCount < tables.RowEntries {
			refuse(ErrInvalidArgument, "group %d has %d entries in Pages, but needs %d rows of %d",
				i, len(tables.Pages), rowCount, stride)
		}
		raw[i] = C.kvsafe_step_tables{
			pages:       (*C.uint32_t)(copyToC(c, tables.Pages[:rowCount*tables.RowEntries])),
			row_entries: stride,
			slots:       (*C.int64_t)(copyToC(c, tables.Slots)),
			slot_count:  count(tables.Slots),
		}
	}
	return structsToC(c, raw...)
}

// StepError says that some rows of a step are wrong. End their requests, and go on without them.
type StepError struct {
	Err      error  // About the first of them.
	Verdicts []Code // One for each row: OK, or what is wrong with it.
}

// Error gives that of Err.
func (e *StepError) Error() string { return e.Err.Error() }

// Unwrap gives Err.
func (e *StepError) Unwrap() error { return e.Err }

// blameRows adds the verdicts to a failure, if any row is at fault.
func blameRows(err error, verdicts []Code) error {
	for _, verdict := range verdicts {
		if err != nil && verdict != OK {
			return &StepError{err, verdicts}
		}
	}
	return err
}

// PinStep guards one step, with one Tables for each group. It checks every table, and that each
// token goes to its own lease's next slot. Then it pins the leases and reserves the slots. If any
// row is wrong, it pins nothing and gives a [*StepError].
func (p *Pool) PinStep(rows []Row, tables []Tables, stream Stream) (*WritePin, error) {
	verdicts := make([]Code, len(rows))
	h, err := open(releasePin, func(c *call, id *C.kvsafe_pin) C.kvsafe_code {
		return C.kvsafe_go_pin_step(p.h.use(c), rawRows(c, rows), count(rows),
			rawTables(c, tables, len(rows)), count(tables), C.uintptr_t(stream),
			(*C.kvsafe_code)(first(verdicts)), id, c.err)
	})
	if err != nil {
		return nil, blameRows(err, verdicts)
	}
	return &WritePin{h}, nil
}
