package deadletter

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/warren/warren/internal/msgjson"
)

// Export writes the letters that f selects to w as JSON Lines, with their bodies
// and header types intact, and returns how many. It removes none. A letter that
// has [broker.HeaderUnreadable] is written as it was read, with that header.
func (q Queue) Export(ctx context.Context, f Filter, w io.Writer) (n int, err error) {
	out := bufio.NewWriterSize(w, 64<<10)
	err = q.Browse(ctx, f, func(l *Letter) error {
		l.Attempt, l.Redelivered = 0, false // of this look, not of the letter
		line, err := msgjson.MarshalDelivered(&l.Message)
		if err != nil {
			return fmt.Errorf("letter %d (%s): %w", n+1, l.Ref(), err)
		}
		if _, err = out.Write(append(line, '\n')); err == nil {
			n++
		}
		return err
	})
	return n, cmp.Or(err, out.Flush())
}
