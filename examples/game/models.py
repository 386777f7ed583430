"""The game's tables. They share one database with the timers, and so one transaction."""

from sqlalchemy import ForeignKey, String, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship, sessionmaker

from examples.game.rules import Kind

Sessions = sessionmaker()


class Base(DeclarativeBase):
    pass


class Village(Base):
    __tablename__ = "villages"

    id: Mapped[int] = mapped_column(primary_key=True)
    wood: Mapped[int]
    wheat: Mapped[int]
    gold: Mapped[int]
    on_vacation: Mapped[bool] = mapped_column(default=False)
    plots: Mapped[list["Plot"]] = relationship(order_by="Plot.number")
    queue: Mapped[list["Order"]] = relationship(order_by="Order.id", cascade="all, delete-orphan")


class Plot(Base):
    __tablename__ = "plots"

    village_id: Mapped[int] = mapped_column(ForeignKey("villages.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[Kind | None] = mapped_column(String)
    level: Mapped[int] = mapped_column(default=0)
    is_sown: Mapped[bool] = mapped_column(default=False)


class Order(Base):
    """An item of the build queue. Only the first has a timer."""

    __tablename__ = "orders"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    village_id: Mapped[int] = mapped_column(ForeignKey("villages.id"), index=True)
    plot: Mapped[int]
    kind: Mapped[Kind] = mapped_column(String)
    level: Mapped[int]


def connect(db: str) -> None:
    """Use the database that an App names: a SQLite file, or a postgresql:// URL."""
    is_server = db.startswith("postgres")
    url = f"postgresql+psycopg://{db.partition('://')[2]}" if is_server else f"sqlite:///{db}"
    Sessions.configure(bind=create_engine(url))


def create_tables() -> None:
    with Sessions.begin() as session:
        Base.metadata.create_all(session.connection())
