# Passes each trade on under its symbol, and publishes a summary of each symbol for every ten seconds.
# Windows are kept for ever here, so that the dated sample events give rows. In production, add a ttl.
apiVersion: eventprojection.dev/v1alpha1
kind: EventProjection
metadata:
  name: stocktrades
spec:
  kafka:
    bootstrapServers: kafka:9092
  sources:
    - topic: stocks
      where: value.shares > 0
      forward:
        - topic: stocks-out
          key: value.symbol
      key: value.symbol
      time: value.tradedAt
      fields:
        trades: {count: {}}
        sales: {count: {}, when: value.side == "sell"}
        shares: {sum: value.shares}
        turnover: {sum: value.price * value.shares}
        open: {first: value.price}
        high: {max: value.price}
        low: {min: value.price}
        close: {latest: value.price}
  computed:
    averagePrice: value.turnover / value.shares
  window:
    size: 10s
  outputs:
    - topic: transaction-summary
      emit: Closed
