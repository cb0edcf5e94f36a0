package console

import (
	"bufio"
	"cmp"
	"mime"
	"net/http"
	"strconv"
	"time"

	"github.com/warren/warren/internal/display"
	"github.com/warren/warren/internal/msgjson"
)

// writePatience is how long one write of a download may take.
const writePatience = time.Minute

// download is the body of a response that a browser saves and never shows.
type download struct{ w http.ResponseWriter }

func newDownload(w http.ResponseWriter, filename string) download {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": display.Line(filename)}))
	return download{w}
}

// Write puts off the server's WriteTimeout, if the writer lets it.
func (d download) Write(p []byte) (int, error) {
	_ = http.NewResponseController(d.w).SetWriteDeadline(time.Now().Add(writePatience))
	return d.w.Write(p)
}

// downloadBody sends a body as it lies in the queue.
func (c *Console) downloadBody(w http.ResponseWriter, r *http.Request) error {
	l, err := c.requestedLetter(r)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(l.Body)))
	_, _ = newDownload(w, cmp.Or(l.ID, "letter")+".body").Write(l.Body) // it fails only if the browser has left
	return nil
}

// export sends letters in the form of `warren dlq export`. It reads the snapshot, not the queue.
func (c *Console) export(w http.ResponseWriter, r *http.Request) error {
	asked, err := subjectOf(r.URL.Query())
	if err != nil {
		return err
	}
	q, s, err := c.holdSnapshot(r.URL.Query().Get("queue"))
	if err != nil {
		return err
	}
	defer s.Release()
	choice, err := asked.choose(s)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(newDownload(w, q.name+".jsonl"), 64<<10)
	for l, err := range choice.Letters() {
		var line []byte
		if err == nil {
			line, err = msgjson.MarshalDelivered(&l.Message)
		}
		if err == nil {
			_, err = out.Write(append(line, '\n'))
		}
		if err != nil {
			panic(http.ErrAbortHandler) // so that the browser does not take a part of the file for the whole
		}
	}
	_ = out.Flush() // if it fails, the response does not end as a whole one does
	return nil
}
