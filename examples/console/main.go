// Console mounts the web page in a service, behind the service's own login, and
// with card numbers masked.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/deadletter/console"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/examples/internal/stage"
)

type user struct {
	name   string
	onCall bool
}

// userKey is where the service's login middleware leaves the user.
type userKey struct{}

func authorize(r *http.Request, p console.Permission) (string, error) {
	u, ok := r.Context().Value(userKey{}).(user)
	if !ok {
		return "", errors.New("log in first")
	}
	if p != console.View && !u.onCall {
		return "", errors.New("that is for whoever is on call")
	}
	return u.name, nil
}

var cardNumber = regexp.MustCompile(`\d{12}(\d{4})`)

func maskCards(m broker.Message) (broker.Message, error) {
	m.Value = cardNumber.ReplaceAll(m.Value, []byte("****$1"))
	for i, h := range m.Headers {
		m.Headers[i].Value = cardNumber.ReplaceAll(h.Value, []byte("****$1"))
	}
	return m, nil
}

func main() {
	b := stage.Orders("alice", `{"card":"4111111111111111"}`)
	billing := stage.Consumer(b, consumer.Config{
		Handler: func(_ context.Context, m broker.Message) error { return fmt.Errorf("declined: %s", m.Value) },
		OnError: errorpolicy.Chain(errorpolicy.MoveMessage("orders.dlq")),
	})
	if err := stage.Settle(b, billing); err != nil {
		log.Fatal(err)
	}
	topic := stage.Must(deadletter.New(b, deadletter.Config{Topic: "orders.dlq"}))
	mux := http.NewServeMux()

	page, err := console.New(console.Config{
		Topic:     topic,
		Consumers: []*consumer.Consumer{billing},
		Hosts:     []string{"admin.example.com"},
		Authorize: authorize,
		Mask:      maskCards,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer page.Close()
	mux.Handle("/admin/dead-letters", page)

	visit := func(method, query, form string) *httptest.ResponseRecorder {
		ctx := context.WithValue(context.Background(), userKey{}, user{name: "bo"})
		r := httptest.NewRequestWithContext(ctx, method, "https://admin.example.com/admin/dead-letters"+query, strings.NewReader(form))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		answer := httptest.NewRecorder()
		mux.ServeHTTP(answer, r)
		return answer
	}
	fmt.Println("bo sees the card as", regexp.MustCompile(`[*\d]+1111`).FindString(visit(http.MethodGet, "?letter=0/0", "").Body.String()))
	fmt.Println("bo's redrive:", http.StatusText(visit(http.MethodPost, "", "do=redrive&scope=filter").Code))
}
