package route

import (
	"crypto/rand"
	"net/http"
	"strings"
	"time"
)

// Stall is how long a client may leave a body unsent or an answer unread.
const Stall = time.Minute

// Begin does what every handler of a cell does first, and returns the request's id.
func Begin(w http.ResponseWriter, r *http.Request) string {
	const allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.:"
	id := r.Header.Get(RequestIDHeader)
	if id == "" || len(id) > 128 || strings.Trim(id, allowed) != "" {
		id = rand.Text()
	}
	w.Header().Set(RequestIDHeader, id)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	// The server has no read timeout, as uploads are long. This one also bounds
	// how long net/http drains the body of a request that is refused.
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(Stall))
	}
	return id
}
